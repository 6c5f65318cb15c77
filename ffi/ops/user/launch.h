#pragma once

#include "runtime/backends.h"
#include "runtime/call.h"

namespace gpuops::user {

// Launches a user's own CUDA kernel. On the CPU, another op stands in for it.
class Launch {
 public:
  explicit Launch(const Call& call) : call_(call) {}

  void run(CudaStream stream) const;
  static void prepare(const Attributes& parameters);

 private:
  [[maybe_unused]] const Call& call_;
};

// The same, once some operands have been copied into the kernel's __constant__ variables.
class LaunchWithConstants {
 public:
  // All calls share those variables, and a graph could run two of them side by side.
  static constexpr bool kStaysOutOfGraphs = true;

  explicit LaunchWithConstants(const Call& call) : call_(call) {}

  void run(CudaStream stream) const;
  static void prepare(const Attributes& parameters) { Launch::prepare(parameters); }

 private:
  [[maybe_unused]] const Call& call_;
};

// The same for a kernel that calls NVSHMEM. Some of its operands stand for symmetric buffers.
class NvshmemLaunch {
 public:
  // A replay would not notice that a buffer has been freed.
  static constexpr bool kStaysOutOfGraphs = true;

  explicit NvshmemLaunch(const Call& call) : call_(call) {}

  void run(CudaStream stream) const;
  static void prepare(const Attributes& parameters);

 private:
  [[maybe_unused]] const Call& call_;
};

}  // namespace gpuops::user
