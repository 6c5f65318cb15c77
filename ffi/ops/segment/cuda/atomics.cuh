#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/segment/reducers.h"

namespace gpuops::segment {

// What CUDA's atomics take for a cell.
template <class Cell>
using Atomic = std::conditional_t<sizeof(Cell) == 8, unsigned long long, unsigned>;

// In device memory, or in shared. Most elements leave all cells but the first at zero.
template <bool kIsShared = false, class Total>
__device__ void combine_atomically(Total* target, const Total& own) {
  if constexpr (!kIsShared) __builtin_assume(__isGlobal(target));
#pragma unroll
  for (int i = 0; i < Total::kCells; ++i) {
    auto* cell = reinterpret_cast<Atomic<typename Total::Cell>*>(target->cells + i);
    if (!kIsShared && own.cells[i] == 0) continue;
    Total::kAdds ? atomicAdd(cell, own.cells[i]) : atomicMax(cell, own.cells[i]);
  }
}

}  // namespace gpuops::segment
