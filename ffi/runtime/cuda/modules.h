// CUDA loads a kernel at its first launch, and may wait for the device to do so. If a collective is
// running there, whose peer this very wait holds up, neither ever ends.
#pragma once

#include <utility>

namespace gpuops::cuda {

// The kernels of one source file, which any one of them stands for. launch.cuh defines it.
class Module {
 public:
  explicit Module(void (*kernel)()) noexcept
      : kernel_(kernel), next_(std::exchange(first_, this)) {}

  // Loads every built-in kernel onto the current device, unless that has been done.
  static void load_all();
  // Of those, on the current device.
  static int unloaded_kernel_count();

 private:
  template <class Visit>
  static void for_each_kernel(Visit visit);

  static inline const Module* first_ = nullptr;

  void (*kernel_)();
  const Module* next_;
};

}  // namespace gpuops::cuda
