#include "ops/top/nucleus.h"

#include <algorithm>
#include <vector>

#include "runtime/cpu/answer_each.h"

namespace gpuops {

void NucleusSize::run(const ThreadPool& pool) const {
  cpu::answer_each(*this, rows.count, pool, 16 * rows.length);
}

void WeighBins::run(const ThreadPool& pool) const {
  constexpr int64_t kPart = 1 << 17;
  const int64_t parts = ceil_div(rows.length, kPart);
  std::fill_n(cells, rows.count * level.cells(), 0);
  with_width(rows.x.type, [&]<class Bits>(Bits) {
    const auto weigh = [this](int64_t slice, int64_t first, uint64_t* __restrict sums) {
      const SortOrder<Bits> order(rows.x.type);
      const NucleusLevel own = level;
      const Row row = rows[slice];
      const uint64_t low = own.low(slice);
      for (int64_t i = first, end = std::min(first + kPart, row.length); i < end; ++i) {
        own.weigh<std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>>(
            Magnitudes::of(order, row.elements<Bits>()[row.offset(i)]), low,
            [&](int cell, uint32_t amount) { sums[cell] += amount; });
      }
    };
    cpu::parallel_for(pool, rows.count * parts, kPart / (rows.length + 1),
                      [&](int64_t i, int64_t end) {
                        for (; i < end; ++i) {
                          std::vector<uint64_t> sums(level.cells());
                          weigh(i / parts, i % parts * kPart, sums.data());
                          for (int cell = 0; cell < level.cells(); ++cell) {
                            if (sums[cell] != 0)
                              __atomic_fetch_add(cells + i / parts * level.cells() + cell,
                                                 sums[cell], __ATOMIC_RELAXED);
                          }
                        }
                      });
  });
}

void NarrowToBin::run(const ThreadPool& pool) const {
  cpu::parallel_for(pool, slices, cpu::kTaskBytes / 8 / level.cells(),
                    [&](int64_t slice, int64_t end) {
                      for (std::vector<Mass> masses(groups()); slice < end; ++slice) {
                        for (int group = 0; group < groups(); ++group)
                          masses[group] = of_group(slice, group);
                        narrow<uint64_t>(slice, masses.data(), {0, groups() - 1});
                      }
                    });
}

}  // namespace gpuops
