#pragma once

#include <cstdint>
#include <functional>

#include "runtime/backends.h"

namespace gpuops::cpu {

// Less work than this, in bytes read, does not repay waking another thread.
inline constexpr int64_t kTaskBytes = int64_t{1} << 18;

// Calls `body(begin, end)` on ranges of `grain` that cover [0, count), and returns when all are
// done. The first exception is rethrown.
void parallel_for(const ThreadPool& pool, int64_t count, int64_t grain,
                  const std::function<void(int64_t, int64_t)>& body);

}  // namespace gpuops::cpu
