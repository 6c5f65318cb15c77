#pragma once

#include <cstdint>

#include "ops/order/statistic.h"
#include "slices/leaves.h"
#include "slices/row_codec.h"

namespace gpuops {

struct TreeSlice;

// All the leaves of a tree as one slice, in which each starts on a new chunk. There is a slice for
// each element of any vmap.
struct TreeSlices : RowCodec {
  using One = TreeSlice;

  // What a warp reads at once, or a multiple of that.
  static constexpr int kChunk = 512;

  Leaves leaves;
  int64_t count;
  int64_t length;

  TreeSlices(const Call& call, const Leaves& leaves)
      : RowCodec(common_type(call), call.parameters().flag("absolute")),
        leaves(leaves),
        count(product(call.loop())),
        length(leaves.chunks * kChunk) {}

  static int64_t step() { return 1; }
  static bool is_weighted() { return false; }
};

struct TreeSlice {
  const TreeSlices* all;
  int64_t index;

  GPUOPS_HOST_DEVICE TreeSlice(const TreeSlices& slices, int64_t index)
      : all(&slices), index(index) {}

  GPUOPS_HOST_DEVICE RowPart at(int64_t i) const {
    RowPart part = all->leaves.chunk(index, i / TreeSlices::kChunk, TreeSlices::kChunk);
    part.first += i % TreeSlices::kChunk;
    return part;
  }

  // Returns whether an element lies there.
  template <class Key>
  GPUOPS_KERNEL bool read(int64_t i, Key& key) const {
    const RowPart part = at(i);
    if (!part.row.includes(part.first)) return false;
    key = all->key_at<Key>(part.row, part.first);
    return true;
  }
};

// The quantiles of all the leaves together, or one Step of them.
struct TreeQuantile {
  LeafList list;
  Statistic<QuantileParameters, TreeSlices> statistic;

  TreeQuantile(const Call& call, bool is_step)
      : list(call, TreeSlices::kChunk),
        statistic(call,
                  QuantileParameters::of_type(
                      call, common_type(call),
                      is_step ? call.parameters().integer("length") : list.elements()),
                  {call, list.on_host()}, is_step) {}

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
