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

}  // namespace gpuops::user
