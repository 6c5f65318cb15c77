// The threads of a *team* run a Solver in step, on one state. A Team has:
//   each(count, body)   runs body(0) to body(count - 1), with all threads in step before and after
//   sort(keys, count)
//   chunks(bins)        into how many equal chunks to cut that many bins
//   accumulate(chunks, wide, size_of)  returns the running totals of size_of(0) and so on, which
//                       stay below 2^32 unless wide
// Only the bodies of `each` may change the state.
#pragma once

#include "numeric/portable.h"

namespace gpuops {

template <class Team, class Body>
GPUOPS_KERNEL void once(const Team& team, Body body) {
  team.each(1, [&](int) { body(); });
}

}  // namespace gpuops
