#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "runtime/backends.h"
#include "runtime/error.h"
#include "slices/slices.h"

namespace gpuops {

inline Slices counted_slices(const Call& call) {
  return {call, KeyCodec(call.operand("x").type, call.parameters().flag("absolute")), false, true};
}

// The keys of each slice's least and greatest finite element. The first is complemented, so that
// both are maxima that start at 0.
struct Extremes {
  Slices slices;
  KeyRange finite;
  void* results;

  explicit Extremes(const Call& call)
      : slices(counted_slices(call)),
        finite(slices.codec.between(-std::numeric_limits<double>::max(),
                                    std::numeric_limits<double>::max())),
        results(call.result("extremes").data) {
    const Buffer& result = call.result("extremes");
    require(result.size() == 2 * slices.count &&
                result.type.bytes == (slices.codec.type().bytes == 8 ? 8 : 4),
            "each slice needs two keys");
  }

  template <class Key>
  GPUOPS_HOST_DEVICE void add(Key key, bool is_present, Key& least, Key& greatest) const {
    const bool counts = is_present & is_within(key, finite);
    const Key all = 0 - Key{counts};
    least = std::max<Key>(least, ~key & all);
    greatest = std::max<Key>(greatest, key & all);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
