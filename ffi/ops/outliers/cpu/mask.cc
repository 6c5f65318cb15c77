#include "ops/outliers/mask.h"

#include "ops/outliers/cpu/walk.h"

namespace gpuops {

void Mask::run(const ThreadPool& pool) const {
  const Slicings slicings = slicings_of_bounds(call);
  const Predicate predicate(call, slicings.rows());
  with_width(predicate.x.type, [&]<class Bits>(Bits) {
    cpu::walk<Bits>(pool, predicate, slicings.columns(), [&](auto& strip) {
      strip.for_each_block([&](auto& tester, int64_t start, int64_t count) {
        tester.test(start, count, flags + start);
      });
    });
  });
}

}  // namespace gpuops
