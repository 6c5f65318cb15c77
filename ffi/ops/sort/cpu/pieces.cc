#include "ops/sort/pieces.h"

#include "runtime/cpu/parallel.h"

namespace gpuops {

void CopyPieces::run(const ThreadPool& pool) const {
  with_width(type, [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, length, cpu::kTaskBytes / sizeof(Bits), [&](int64_t i, int64_t end) {
      for (Cursor cursor(*this); i < end; ++i)
        static_cast<Bits*>(result)[i] = static_cast<const Bits*>(source)[cursor.source_of(i)];
    });
  });
}

}  // namespace gpuops
