#include "ops/filter/ties.h"

#include "runtime/cpu/parallel.h"

namespace gpuops {

void WindowTies::run(const ThreadPool& pool) const {
  const int64_t grain = ceil_div<int64_t>(cpu::kTaskBytes, input.volumes.footprint.cells());
  with_width(input.array.type, [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, input.volumes.elements(), grain, [&](int64_t begin, int64_t end) {
      for (int64_t offset = begin; offset < end; ++offset) compute<Bits>(offset);
    });
  });
}

}  // namespace gpuops
