#include "ops/outliers/mask.h"

#include "ops/outliers/cpu/walk.h"

namespace gpuops {

void Mask::run(const ThreadPool& pool) const {
  with_width(predicate.x.type, [&]<class Bits>(Bits) {
    cpu::sweep<Bits>(pool, predicate, repetition, [&](auto& panel) {
      panel.for_each_block([&](auto& tester, int64_t start, int64_t count) {
        tester.test(start, count, flags + start);
      });
    });
  });
}

}  // namespace gpuops
