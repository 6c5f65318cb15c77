#pragma once

#include <cstdint>

#include "ops/order/cuda/batch.cuh"
#include "ops/order/cuda/load_keys.cuh"
#include "ops/order/slices.h"
#include "runtime/cuda/pack.cuh"

namespace gpuops::cuda {

// Reads a slice that one thread has to itself, in runs of neighbouring elements.
template <class Key>
class ShortReader {
 public:
  __device__ ShortReader(const Slices& slices, int64_t index)
      : slices_(slices), slice_(slices, index) {}

  // Puts the keys kStride apart, and returns how many `where` includes. The others sort last.
  template <int kStride>
  __device__ int copy(Key* column) const {
    int total = 0;
    for_each_run([&]<int kSize>(Key(&keys)[kSize], int first, int count, uint32_t included) {
      total += __popc(included);
      if (slices_.where.exists || slices_.padding.exists()) {
#pragma unroll
        for (int i = 0; i < kSize; ++i) keys[i] = included >> i & 1 ? keys[i] : ~Key{0};
      }
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        if (i < count) column[(first + i) * kStride] = keys[i];
      }
    });
    return total;
  }

  __device__ void write_mask(KeyRange kept, uint8_t* mask) const {
    const Indexer& element = slices_.x.element;
    mask += slice_.flat_start();
    for_each_run([&]<int kSize>(Key(&keys)[kSize], int first, int count, uint32_t included) {
      uint32_t outside = ~included;
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        outside |=
            uint32_t{keys[i] < static_cast<Key>(kept.low) || keys[i] > static_cast<Key>(kept.high)}
            << i;
      }
      uint8_t* own = mask + element.offset(first);
      if (kSize > 1 && are_quads(own, element.step(), count)) {
#pragma unroll
        for (int i = 0; i < kSize; i += kQuad) {
          if (i < count) *reinterpret_cast<uint32_t*>(own + i) = flags_of_bits(outside >> i & 15);
        }
        return;
      }
#pragma unroll
      for (int i = 0; i < kSize; ++i, own += element.step()) {
        if (i < count) *own = outside >> i & 1;
      }
    });
  }

 private:
  static constexpr int kLongestRun = KeyBatch<Key>::kLanes;

  // Calls `visit(keys, first, count, included)`, with a bit for each of the `count` keys.
  template <class Visit>
  __device__ void for_each_run(Visit visit) const {
    const auto length = static_cast<int>(slices_.length);
    int first = 0;
    if (slices_.x.element.is_linear() && slices_.where.element.is_linear() &&
        !slices_.padding.exists()) {
#pragma unroll 1
      for (; first + kLongestRun <= length; first += kLongestRun) {
        visit_run<kLongestRun>(first, kLongestRun, visit);
      }
      // One run for the rest, so that all its loads are in flight at once.
      if (length - first > kQuad) {
        visit_run<kLongestRun>(first, length - first, visit);
      } else if (first < length) {
        visit_run<kQuad>(first, length - first, visit);
      }
      return;
    }
#pragma unroll 1
    for (; first < length; ++first) {
      Key key[] = {slice_.key<Key>(first)};
      visit(key, first, 1, slice_.includes(first));
    }
  }

  template <int kSize, class Visit>
  __device__ void visit_run(int first, int count, Visit visit) const {
    Key keys[kSize] = {};
    with_width_for<Key>(slices_.codec.type(), [&]<class Bits>(Bits) {
      load<Bits>(slices_.x, slice_.x_start, first, count, keys);
    });
    uint32_t included = (1u << count) - 1;
    if (slices_.where.exists && slices_.where.element.is_constant()) {
      included *= __ldg(static_cast<const uint8_t*>(slices_.where.data) + slice_.where_start);
    } else if (slices_.where.exists) {
      uint32_t flags[kSize] = {};
      load<uint8_t>(slices_.where, slice_.where_start, first, count, flags);
      included = 0;
#pragma unroll
      for (int i = 0; i < kSize; ++i) included += flags[i] << i;
    }
    convert_to_keys(slices_.codec, keys);
    visit(keys, first, count, included);
  }

  template <class Bits>
  __device__ static bool are_quads(const Bits* start, int64_t step, int count) {
    return step == 1 && count % kQuad == 0 && is_aligned(start, kQuad * sizeof(Bits));
  }

  template <class Bits, class Lane, int kSize>
  __device__ static void load(const SlicedOperand& operand, int64_t start, int first, int count,
                              Lane (&lanes)[kSize]) {
    const int64_t step = operand.element.step();
    const Bits* own = static_cast<const Bits*>(operand.data) + start + first * step;
    if (are_quads(own, step, count)) {
#pragma unroll
      for (int i = 0; i < kSize; i += kQuad) {
        if (i < count) load_quad(own + i, lanes + i);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kSize; ++i, own += step) {
      if (i < count) lanes[i] = __ldg(own);
    }
  }

  const Slices& slices_;
  Slice slice_;
};

}  // namespace gpuops::cuda
