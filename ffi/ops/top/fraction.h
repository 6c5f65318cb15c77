#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/slice_numbers.h"

namespace gpuops {

// The k that is nearest to a fraction of each length, as two halves. XLA could neither read the
// fraction as a decimal nor, with x64 off, multiply exactly.
struct FractionToCount {
  SliceNumbers fraction;
  SliceNumbers length;
  uint32_t* halves;
  int64_t count;

  explicit FractionToCount(const Call& call)
      : fraction(call, "fraction"),
        length(call, "length"),
        halves(static_cast<uint32_t*>(call.result("k").data)),
        count(product(call.loop())) {
    require(call.result("k").size() == 2 * count && call.result("k").type.bytes == 4,
            "each k needs two halves");
  }

  GPUOPS_HOST_DEVICE void answer(int64_t index) const {
    const double share = fraction.at(index);
    const auto whole = static_cast<double>(length.count_at(index, 0, INT64_MAX));
    const auto k = static_cast<uint64_t>(share > 0 ? std::rint(std::min(share, 1.0) * whole) : 0);
    halves[2 * index] = static_cast<uint32_t>(k);
    halves[2 * index + 1] = static_cast<uint32_t>(k >> 32);
  }

  void run(const ThreadPool&) const {
    for (int64_t index = 0; index < count; ++index) answer(index);
  }
  void run(CudaStream stream) const;
};

}  // namespace gpuops
