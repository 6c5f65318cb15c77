#include "ops/outliers/count.h"

#include <algorithm>
#include <cstring>

#include "ops/outliers/cpu/walk.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

// Holds back what goes to one counter, since other threads may be adding to the same one.
class PendingCount {
 public:
  explicit PendingCount(const Counters& counters) : counters_(counters) {}

  // `hits` has a number for each element from `start` on.
  void add(int64_t start, int64_t length, const uint8_t* hits) {
    int64_t run = counters_.length.quotient(start);
    int64_t end = (run + 1) * counters_.length.value() - start;
    for (int64_t begin = 0; begin < length; begin = end, end += counters_.length.value(), ++run) {
      uint32_t sum = 0;
      for (int64_t i = begin, last = std::min(end, length); i < last; ++i) sum += hits[i];
      if (sum == 0) continue;
      if (run != run_) flush();
      run_ = run;
      pending_ += sum;
    }
  }

  void flush() {
    if (pending_ != 0) counters_.array.add(counters_.indexer.offset(run_), pending_);
    pending_ = 0;
  }

 private:
  const Counters& counters_;
  int64_t run_ = 0;
  uint32_t pending_ = 0;
};

void add_flags(const uint8_t* flags, int64_t length, uint8_t* __restrict sums) {
  for (int64_t i = 0; i < length; ++i) sums[i] += flags[i];
}

template <class Bits>
void count_strip(const Counters& all, const Padding& padding, cpu::StripWalk<Bits>& strip) {
  static_assert(cpu::Strips::kRows <= UINT8_MAX);
  alignas(64) uint8_t flags[cpu::kBlock];
  alignas(64) uint8_t columns[cpu::kBlock];
  std::fill_n(columns, strip.width(), 0);
  PendingCount counters(all);
  strip.for_each_block([&](auto& tester, int64_t start, int64_t length) {
    tester.test(start, length, flags);
    cpu::clear_padding(padding, start, length, flags);
    cpu::vectorized([&, length] {
      if (!strip.repeating()) return counters.add(start, length, flags);
      add_flags(flags, length, columns);
    });
  });
  if (strip.repeating()) counters.add(strip.start(), strip.width(), columns);
  counters.flush();
}

}  // namespace

void Count::run(const ThreadPool& pool) const {
  const Counters counters(counts, slicings_of_counts().rows());
  const Predicate predicate(call, slicings_of_bounds(call).rows());
  if (counters.size == 0) return;
  std::memset(counters.array.data, 0, counters.array.bytes(counters.size));
  with_width(predicate.x.type, [&]<class Bits>(Bits) {
    cpu::walk<Bits>(pool, predicate, slicings_of_bounds(call, &counts).columns(),
                    [&](auto& strip) { count_strip(counters, padding, strip); });
  });
}

}  // namespace gpuops
