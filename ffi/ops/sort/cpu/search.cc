#include "ops/sort/search.h"

#include <algorithm>

#include "runtime/cpu/answer_each.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {

void Search::run(const ThreadPool& pool) const {
  constexpr int kTogether = 32;
  constexpr int64_t kTaskQueries = 1 << 13;
  if (size == 0 || per_slice.value() < kTogether / 2) return cpu::answer_each(*this, size, pool);
  with_width(tables.type, [&]<class Bits>(Bits) {
    const SortOrder<Bits> order(tables.type);
    cpu::parallel_for(pool, size, kTaskQueries, [&](int64_t index, int64_t last) {
      cpu::vectorized([&] {
        while (index < last) {
          int64_t slice = index;
          const int64_t first = per_slice.peel(slice);
          const int64_t end =
              std::min(first + std::min<int64_t>(last - index, kTogether), per_slice.value());
          Descent<Bits, kTogether>(*this, order, slice, first, 1, end)
              .finish(*this, order, slice, int64_t{1} << levels(), first, 1, end);
          index += end - first;
        }
      });
    });
  });
}

void RoundQueries::run(const ThreadPool& pool) const { cpu::answer_each(*this, size, pool); }

}  // namespace gpuops
