#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "numeric/interval.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/index_array.h"
#include "runtime/operand.h"

namespace gpuops {

// All leaves are cut into chunks of one size, so that a huge leaf among tiny ones shares the work.
inline constexpr int64_t kChunkBytes = int64_t{1} << 16;

struct Leaf {
  const void* data;
  int64_t size;  // Of one batch element.
  int64_t first_chunk;
  DType type;
  // Bit i says whether the leaf spans loop dimension i, counted from the end.
  uint32_t mapped;
};

// What the leaves have in common. The loop dimensions are those of any vmap.
struct TreeQuery {
  static constexpr int kMostMaps = 16;

  Operand center;
  Operand radius;
  bool flag_nan;
  int64_t leaf_count;
  IndexArray counts = {};
  int rank = 0;
  Divisor extents[kMostMaps] = {};  // From the end.

  template <class Bits>
  GPUOPS_HOST_DEVICE Interval<Bits> interval(const Leaf& leaf, int64_t batch_index) const {
    return interval_around(Format<Bits>(leaf.type), center.number(batch_index),
                           radius.number(batch_index));
  }

  // Sets `elements` to the start of a chunk, and returns its length.
  template <class Bits>
  GPUOPS_HOST_DEVICE int locate(const Leaf& leaf, int64_t batch_index, int64_t chunk,
                                const Bits*& elements) const {
    constexpr int64_t kChunk = kChunkBytes / sizeof(Bits);
    const int64_t start = (chunk - leaf.first_chunk) * kChunk;
    elements = static_cast<const Bits*>(leaf.data) + start;
    int64_t stride = leaf.size;
    GPUOPS_ROLLED
    for (int i = 0; i < rank; ++i) {
      if ((leaf.mapped >> i & 1) != 0) {
        elements += extents[i].remainder(batch_index) * stride;
        stride *= extents[i].value();
      }
      batch_index = extents[i].quotient(batch_index);
    }
    return static_cast<int>(std::min(int64_t{kChunk}, leaf.size - start));
  }
};

// The last of `count` leaves that starts at or before `chunk`, which skips the empty ones.
GPUOPS_HOST_DEVICE int64_t leaf_of_chunk(const Leaf* leaves, int64_t count, int64_t chunk) {
  int64_t first = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    if (leaves[first + half].first_chunk <= chunk) first += half;
    count -= half;
  }
  return first;
}

// The number of elements outside center ± radius in each leaf.
struct TreeCount {
  TreeQuery query;
  int64_t batch_size;
  std::vector<Leaf> leaves;
  int64_t chunk_count = 0;

  explicit TreeCount(const Call& call)
      : query{Operand::bound(call, "center", call.loop()),
              Operand::bound(call, "radius", call.loop()), call.parameters().flag("flag_nan"),
              std::ssize(call.operands("leaves"))},
        batch_size(product(call.loop())) {
    const ShapeView loop = call.loop();
    require(loop.size() <= TreeQuery::kMostMaps, "vmap is nested more than 16 deep");
    require(call.result("counts").size() == batch_size * query.leaf_count,
            "each leaf needs one count");
    for (size_t axis = loop.size(); axis-- > 0;) query.extents[query.rank++] = Divisor(loop[axis]);
    int64_t largest = 0;
    leaves.reserve(query.leaf_count);
    for (const Buffer& buffer : call.operands("leaves")) {
      uint32_t mapped = 0;
      for (const int64_t stride : buffer.strides) mapped = mapped << 1 | (stride != 0);
      leaves.push_back({buffer.data, buffer.core_size(), chunk_count, buffer.type, mapped});
      chunk_count += ceil_div(buffer.core_size() * buffer.type.bytes, kChunkBytes);
      largest = std::max(largest, buffer.core_size());
    }
    query.counts = IndexArray(call.result("counts"), largest);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
