// A pack of the flat array may straddle rows. This loads what an operand that is broadcast has for
// each of its lanes. NVRTC compiles it too.
#pragma once

#include <cstdint>

#include "slices/cuda/pack.cuh"
#include "slices/tiles.h"

namespace gpuops::cuda {

// `first` is the element of lane 0.
template <int kCount, class T>
__device__ Pack<T, kCount> gather_lanes(const T* first, LaneSteps steps, Period::Ends rows,
                                        Period::Ends planes) {
  return Pack<T, kCount>::from_lanes([&](int lane) {
    return first[lane * steps.step + rows.before(lane) * steps.row_jump +
                 planes.before(lane) * steps.plane_jump];
  });
}

// The same, in the quickest way that this pack allows. Nothing is read from `end` on.
template <int kCount, class T>
__device__ Pack<T, kCount> load_broadcast(const T* first, LaneSteps steps, Period::Ends rows,
                                          Period::Ends planes, const T* end) {
  if (rows.before(kCount - 1) == 0) {
    if (steps.step == 0) return Pack<T, kCount>::filled(*first);
    using Own = Pack<T, kCount>;
    if (Own::is_loaded_before(first, end)) return Own::load_unaligned(first);
  }
  if (steps.step == 0 && steps.row_jump == 1 && steps.plane_jump == 0) {
    return gather_lanes<kCount>(first, {0, 1, 0}, rows, {});
  }
  return gather_lanes<kCount>(first, steps, rows, planes);
}

}  // namespace gpuops::cuda
