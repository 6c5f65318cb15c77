#pragma once

#include <cstdint>

#include "runtime/cpu/parallel.h"

namespace gpuops::cpu {

// Calls `op.answer(index)` for each index, of which each takes about so many simple steps.
template <class Op>
void answer_each(const Op& op, int64_t count, const ThreadPool& pool, int64_t steps = 16) {
  parallel_for(pool, count, kTaskBytes / (steps + 1), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) op.answer(index);
  });
}

}  // namespace gpuops::cpu
