#pragma once

#include <cstdint>

#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/candidates.cuh"
#include "ops/order/cuda/staged_slice.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/search.h"

namespace gpuops::cuda {

// Runs a Solver's passes over a staged slice, with one warp group. They are so cheap that it keeps
// no candidates. Of the quantiles, only weighted ones come here.
template <class Key>
struct StagedExecutor {
  StagedSlice<Key> source;
  WarpGroup<false> warps;
  const Search<false>& search;
  SharedCounts counts;

  __device__ const WarpGroup<false>& team() const { return warps; }
  __device__ void settle() const {}

  template <bool kMayClip>
  __device__ Findings run_pass() const {
    const KeyCodec& codec = source.slices.codec;
    const Pass& pass = search.pass;
    const Selection& selection = search.selection;
    warps.each(ceil_div(pass.counts << counts.wide, 4),
               [&](int i) { reinterpret_cast<uint4*>(counts.words)[i] = {}; });
    const NoBuffer none;
    Sums sums{};
    if constexpr (!kMayClip) {
      if (pass.kind == Pass::Kind::kWeigh) {
        take_weight_bound<Key>(source, codec, counts);
      } else {
        take_windows<Key, Windowing::kWeights>(source, codec, pass, selection, counts, none);
      }
    } else if (is_plain_histogram(pass, selection.windows())) {
      take_plain_histogram<Key>(source, codec, selection.windows(), counts);
    } else if (pass.kind == Pass::Kind::kMoments) {
      sums = warps.sum(take_moments<Key>(source, codec, pass.ordering, counts));
    } else if (pass.ordering.by_deviation) {
      take_windows<Key, Windowing::kDeviations>(source, codec, pass, selection, counts, none);
    } else {
      take_windows<Key, Windowing::kValues>(source, codec, pass, selection, counts, none);
    }
    warps.sync();
    return {counts.read(), sums};
  }
};

}  // namespace gpuops::cuda
