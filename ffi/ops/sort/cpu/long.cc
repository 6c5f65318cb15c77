// A slice is split by its highest bits that vary, until each part fits the cache. Those are then
// sorted from the lowest digit up, or by a network.
#include <algorithm>
#include <memory>
#include <vector>

#include "collective/cpu/bitonic_sort.h"
#include "collective/cpu/radix_sort.h"
#include "numeric/interval.h"
#include "ops/sort/cpu/regimes.h"
#include "runtime/cpu/huge_pages.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kMostInserted = 32;
constexpr int64_t kFewestForDigits = 1 << 12;
constexpr int64_t kMostCached = 1 << 17;
constexpr int64_t kTaskEntries = 1 << 16;
constexpr int kMostSplitBits = 11;

template <class Bits, bool kCarries>
struct Entry {
  Bits key;
};
template <class Bits>
struct Entry<Bits, true> {
  Bits key;
  uint32_t word;
};

template <class Bits, bool kCarries>
class Sorter {
 public:
  Sorter(const Sort& op, const ThreadPool& pool)
      : op_(op),
        pool_(pool),
        order_(op.type, op.descending),
        entries_(std::make_unique_for_overwrite<Own[]>(2 * op.length)) {
    prefer_huge_pages(entries_.get(), 2 * op.length * sizeof(Own));
  }

  void sort(int64_t slice) {
    start_ = start_of(op_, slice);
    std::vector<Bits> loses(ceil_div(op_.length, kTaskEntries));
    parallel_for(pool_, op_.length, kTaskEntries, [&](int64_t begin, int64_t end) {
      with_step([&](auto step) { loses[begin / kTaskEntries] = read(begin, end, step); });
    });
    sort(entries_.get(), entries_.get() + op_.length, 0, op_.length);
    if (op_.sorted != nullptr && std::ranges::max(loses) != 0) restore_ties(op_, order_, start_);
  }

 private:
  using Own = Entry<Bits, kCarries>;

  template <class Body>
  void with_step(Body body) const {
    if (op_.inner > 1) return body(op_.inner);
    vectorized([&] { body(std::integral_constant<int, 1>()); });
  }

  Bits read(int64_t begin, int64_t end, auto step) const {
    const Bits* __restrict x = static_cast<const Bits*>(op_.x) + start_;
    const uint32_t* __restrict payload = op_.payload;
    Own* __restrict entries = entries_.get();
    const SortOrder<Bits> order = order_;
    Bits loses = 0;
    for (int64_t i = begin, start = start_; i < end; ++i) {
      loses |= lost_bits(order, x[i * step]);
      entries[i].key = order.key(x[i * step]);
      if constexpr (kCarries) entries[i].word = payload == nullptr ? i : payload[start + i * step];
    }
    return loses;
  }

  void write(const Own* __restrict entries, int64_t rank, int64_t count) const {
    with_step([=, this, order = order_](auto step) {
      const int64_t first = start_ + rank * step;
      if (auto* sorted = static_cast<Bits*>(op_.sorted)) {
        for (int64_t i = 0; i < count; ++i)
          sorted[first + i * step] = order.element(entries[i].key);
      }
      if constexpr (kCarries) {
        op_.carried.with_elements([&](auto* carried) {
          for (int64_t i = 0; i < count; ++i) carried[first + i * step] = entries[i].word;
        });
      }
    });
  }

  // Sorts and writes the entries from a rank on.
  void sort(Own* entries, Own* spare, int64_t rank, int64_t count) const {
    if (count <= kMostInserted) {
      for (int64_t i = 1; i < count; ++i) {
        const Own own = entries[i];
        int64_t place = i;
        for (; place > 0 && own.key < entries[place - 1].key; --place)
          entries[place] = entries[place - 1];
        entries[place] = own;
      }
      return write(entries, rank, count);
    }
    const Interval<Bits> keys = hull(entries, count);
    const int bits = bit_width(keys.high - keys.low);
    if (bits == 0) return write(entries, rank, count);
    if constexpr (!kCarries && sizeof(Bits) >= 4) {
      // Keys alone need no stable sort. A few digits are quicker than a network, though.
      if (count <= kMostCached && (bits > 16 || count < kFewestForDigits)) {
        BitonicSort<Bits>::run(
            static_cast<int>(count), [=](int i) { return entries[i].key; },
            [=](int i, Bits key) { entries[i].key = key; });
        return write(entries, rank, count);
      }
    }
    // Splitting on costs less than the many digits of a wide key.
    if (count <= kMostCached && bits <= 32) {
      const auto key_of = [low = keys.low](Own own) -> Bits { return own.key - low; };
      constexpr int kBytes = std::min<int>(sizeof(Bits), 4);
      return write(radix_sort<kBytes>(entries, spare, count, key_of), rank, count);
    }
    const int shift = std::max(bits - std::min(bit_width(count) - 2, kMostSplitBits), 0);
    const auto part_of = [=, low = keys.low](Own own) { return (own.key - low) >> shift; };
    const int64_t parts = ((keys.high - keys.low) >> shift) + 1;
    const std::vector<int64_t> ends = split(entries, spare, count, parts, part_of);
    parallel_for(pool_, parts, count > kMostCached ? 4 : parts, [&](int64_t first, int64_t last) {
      for (int64_t part = first; part < last; ++part) {
        const int64_t begin = part == 0 ? 0 : ends[part - 1];
        if (ends[part] > begin)
          sort(spare + begin, entries + begin, rank + begin, ends[part] - begin);
      }
    });
  }

  static Interval<Bits> hull(const Own* entries, int64_t count) {
    Interval<Bits> keys{};
    vectorized([&keys, entries, count] {
      Bits low = entries[0].key, high = low;
      for (int64_t i = 0; i < count; ++i)
        low = std::min(low, entries[i].key), high = std::max(high, entries[i].key);
      keys = {low, high};
    });
    return keys;
  }

  // Returns where each part ends.
  template <class PartOf>
  std::vector<int64_t> split(const Own* from, Own* to, int64_t count, int64_t parts,
                             PartOf part_of) const {
    const int64_t grain = std::max(ceil_div(count, 4 * pool_.thread_count + 1), kTaskEntries);
    std::vector<std::vector<int64_t>> places(ceil_div(count, grain), std::vector<int64_t>(parts));
    parallel_for(pool_, count, grain, [&](int64_t begin, int64_t end) {
      int64_t* __restrict own = places[begin / grain].data();
      for (int64_t i = begin; i < end; ++i) ++own[part_of(from[i])];
    });
    for (int64_t part = 0, sum = 0; part < parts; ++part) {
      for (std::vector<int64_t>& own : places) sum += std::exchange(own[part], sum);
    }
    parallel_for(pool_, count, grain, [&](int64_t begin, int64_t end) {
      int64_t* __restrict own = places[begin / grain].data();
      const PartOf own_part_of = part_of;
      for (int64_t i = begin; i < end; ++i) to[own[own_part_of(from[i])]++] = from[i];
    });
    return std::move(places.back());
  }

  const Sort& op_;
  const ThreadPool& pool_;
  SortOrder<Bits> order_;
  std::unique_ptr<Own[]> entries_;
  int64_t start_ = 0;
};

template <class Bits, bool kCarries>
void sort_slices(const Sort& op, const ThreadPool& pool) {
  const int64_t slices = op.outer * op.inner;
  // Each task has its own memory.
  const int64_t grain = std::max(kTaskEntries / op.length, slices / (8 * pool.thread_count + 1));
  parallel_for(pool, slices, grain, [&](int64_t begin, int64_t end) {
    Sorter<Bits, kCarries> sorter(op, pool);
    for (int64_t slice = begin; slice < end; ++slice) sorter.sort(slice);
  });
}

}  // namespace

void sort_by_digits(const Sort& op, const ThreadPool& pool) {
  with_width(op.type, [&]<class Bits>(Bits) {
    op.carries() ? sort_slices<Bits, true>(op, pool) : sort_slices<Bits, false>(op, pool);
  });
}

}  // namespace gpuops::cpu
