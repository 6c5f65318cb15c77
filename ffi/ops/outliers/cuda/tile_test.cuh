#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/outliers/cuda/intervals.cuh"
#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/predicate.h"
#include "slices/cuda/walk.cuh"

namespace gpuops::cuda {

// Evaluates the predicate on a block's tile. The interval of each slice is worked out once, into a
// table in the kernel's dynamic shared memory.
template <class Bits, class Tiles, class Table>
struct TileTest {
  static constexpr int kCount = kLanes<Bits>;

  Predicate predicate;
  Tiles tiles;
  Table table;
  Walk<Bits> walk{predicate.x, predicate.size};
  OutsideTest<Bits> outside = predicate.test<Bits>();
  bool is_constant = predicate.has_constant_bounds();
  bool is_quick = QuickBounds<Bits>::suit(predicate);

  LaunchShape launch_shape() const {
    return {tiles.count, kTileThreads,
            (is_constant ? 1 : table.most_entries() + kCount) * sizeof(Bounds<Bits>)};
  }

  __device__ auto tile(int index) const { return tiles.template tile<kCount>(index); }

  // Calls `visit(is_regular, flags)` as Walk::regular does, and returns what that does. The whole
  // block must call this.
  template <class Tile, class Visit>
  __device__ bool regular(const Tile& tile, const Path& path, Visit visit) const {
    auto* bounds = dynamic_shared<Bounds<Bits>>();
    int phase = 0;
    int position = path.position.first;
    bool do_bounds_change = false;
    PackBounds<Bits> own;
    const auto prepare = [&] {
      bool is_one = is_constant;
      if (is_constant) {
        if (threadIdx.x == 0) bounds[0] = defined_bounds<Bits>(predicate, 0);
      } else {
        const auto entries = table.entries(tile);
        find_bounds(predicate, is_quick, entries, bounds);
        phase = entries.phase;
        is_one = entries.count == 1;
      }
      __syncthreads();
      do_bounds_change = !is_one && path.position.step != 0;
      own = PackBounds<Bits>::filled(bounds[0]);
      if (Table::kHasColumns && !is_one && !do_bounds_change) own = bounds_at(phase, position);
    };
    const auto test = [&](bool is_regular, const Pack<Bits>& x) {
      if (do_bounds_change) {
        own = bounds_at(phase, position);
        position += path.position.step;
      }
      visit(is_regular, test_pack(outside, x, own));
    };
    return walk.regular(path, tile.batches(), prepare, test);
  }

  // After that, calls `visit(path, step, lanes, flags)` as Walk::irregular does.
  template <class Visit>
  __device__ void irregular(int index, Visit visit) const {
    const auto own = tile(index);
    const Path path = own.path(threadIdx.x);
    const int phase = table.entries(own).phase;
    walk.irregular(path, [&](int step, uint32_t lanes, const Pack<Bits>& x) {
      const auto bounds = is_constant ? PackBounds<Bits>::filled(*dynamic_shared<Bounds<Bits>>())
                                      : bounds_at(phase, path.position[step]);
      visit(path, step, lanes, test_pack(outside, x, bounds));
    });
  }

  __device__ PackBounds<Bits> bounds_at(int phase, int position) const {
    return PackBounds<Bits>::unzipped(
        table.template load<kCount>(dynamic_shared<Bounds<Bits>>(), phase, position));
  }
};

// About twice what a large GPU runs at once. Each tile costs as much as one or two more batches.
inline constexpr int64_t kWantedTiles = 1024;
// Of a multiprocessor. More would leave too few registers for a batch.
inline constexpr int kResidentTests = 4;

// How many batches a tile may have, if `most` suit the op. The table must stay small.
template <class Bits>
int batches_per_tile(const Predicate& predicate, int most) {
  const int64_t fitting = predicate.has_constant_bounds() ? most : predicate.length.value() / 2;
  const int64_t wanted = ceil_div(predicate.size, kWantedTiles * kBatchPacks * kLanes<Bits>);
  return static_cast<int>(std::clamp<int64_t>(std::min(wanted, fitting), 1, most));
}

// The best slicing of the bounds that a SpanTable can hold.
template <class Bits>
const Slicing& for_spans(const Slicings& bounds) {
  return bounds.best(
      [](const Slicing& each) { return 4 * each.inner <= kBatchPacks * kLanes<Bits>; });
}

// No span straddles a multiple of `panel`.
template <class Bits>
auto span_test(const Call& call, const Slicing& bounds, int most_batches, int64_t panel) {
  const Predicate predicate(call, bounds);
  const int length = batches_per_tile<Bits>(predicate, most_batches) * kBatchPacks * kLanes<Bits>;
  return TileTest<Bits, Spans, SpanTable>{
      predicate, {bounds.size(), panel, kLanes<Bits>, length}, {bounds, length, kLanes<Bits>}};
}

template <class Bits>
auto strip_test(const Call& call, const Slicing& bounds, int most_batches, int tallest) {
  const Predicate predicate(call, bounds);
  const int widest = predicate.has_constant_bounds() ? INT32_MAX : kBatchPacks / 2;
  const Strips strips(bounds, kLanes<Bits>,
                      {batches_per_tile<Bits>(predicate, most_batches), widest, tallest});
  return TileTest<Bits, Strips, StripTable>{predicate, strips, {strips, kLanes<Bits>}};
}

}  // namespace gpuops::cuda
