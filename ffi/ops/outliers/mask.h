#pragma once

#include <cstdint>

#include "ops/outliers/predicate.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// One byte per element: is it outside center ± radius?
struct Mask {
  const Call& call;
  uint8_t* flags;

  explicit Mask(const Call& call)
      : call(call), flags(static_cast<uint8_t*>(call.result("mask").data)) {
    require(call.result("mask").size() == product(call.loop()),
            "the mask must have the loop shape");
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
