#include "ops/outliers/mask.h"

#include "ops/outliers/cpu/tester.h"

namespace gpuops {

void Mask::run(const ThreadPool& pool) const {
  const cpu::TiledPredicate predicate(call, cpu::TiledPredicate::Order::kByBounds);
  cpu::parallel_for(pool, predicate.tiling.count(), predicate.grain(pool),
                    [&](int64_t first, int64_t last) {
                      cpu::Tester tester(predicate);
                      for (int64_t index = first; index < last; ++index) {
                        const cpu::Tile tile = predicate.tiling[index];
                        tester.test(tile, flags + tile.start);
                      }
                    });
}

}  // namespace gpuops
