#include "ops/sort/cpu/regimes.h"

namespace gpuops {

void Sort::run(const ThreadPool& pool) const {
  if (!has_work()) return;
  // A network takes longer for each element as slices grow, and has lanes for many of them.
  const int64_t longest = type.bytes >= 4 && !carries() ? 64 : 256;
  const bool is_short = length <= longest && outer * inner >= 8;
  is_short ? cpu::sort_side_by_side(*this, pool) : cpu::sort_by_digits(*this, pool);
}

}  // namespace gpuops
