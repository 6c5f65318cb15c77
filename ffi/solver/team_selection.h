// Selection among the keys that a team has at hand, for quantiles, top-k and masks.
//
// A histogram tells in which bin a rank lies. That bin's few keys are gathered and ranked, and a
// crowded one is counted again in finer bins.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "numeric/key_codec.h"
#include "numeric/ranks.h"

namespace gpuops {

// Parts some keys in two. Before it come all below the window, and `rank` of the window's `size`.
template <class Key>
struct Cut {
  Interval<Key> window;
  int rank, size;

  // Whether it parts none of the window's keys, or only copies of one.
  GPUOPS_HOST_DEVICE bool is_settled() const { return rank == size || window.low == window.high; }
};

// What a team shares about one cut.
template <class Key>
struct alignas(8) CutSearch {
  Cut<Key> cut;
  Interval<Key> seen = Interval<Key>::empty();
  uint32_t gathered = 0;

  // The keys on both sides, after TeamSelection::settle<true>.
  GPUOPS_HOST_DEVICE Interval<Key> neighbors() const {
    const Key after = cut.window.high + 1;
    if (cut.rank == cut.size) return {seen.high + after, seen.low + after};
    return {cut.window.low, gathered != 0 ? seen.low : cut.window.low};
  }
};

// The Team is like cuda::Team. Each of its threads owns kBins of the bins, unless its rank is
// beyond the team's size. `Keys` are one thread's, and have `each(body)` and
// `each_inside(window, body)`. On the CPU they `count` themselves, in vectors. All teams that run
// in step must make the same calls.
template <class Key, int kBins, class Team>
class TeamSelection {
 public:
  using Search = CutSearch<Key>;

  GPUOPS_KERNEL TeamSelection(const Team& team, uint32_t* bins) : team_(team), bins_(bins) {}

  // A barrier must pass before the bins count anything.
  GPUOPS_KERNEL void clear() const {
    each_quad([](Quad& quad) { quad = {}; });
  }

  // Once the bins have counted the keys, one thread calls `found(i, bin, before, size)` for each of
  // `count` cuts. `rank_of(i)` keys come before the i-th, and 0 means that there is none.
  template <class RankOf, class Found>
  GPUOPS_KERNEL void locate(int count, RankOf rank_of, Found found) const {
    team_.sync();
    uint32_t total = 0;
    each_quad(
        [&](Quad quad) { total += quad.sizes[0] + quad.sizes[1] + quad.sizes[2] + quad.sizes[3]; });
    const uint32_t start = team_.sum_before(total);
    GPUOPS_ROLLED
    for (int i = 0; i < count; ++i) {
      const uint32_t rank = rank_of(i);
      if (rank - 1 - start >= total) continue;
      int bin = team_.rank() * kBins;
      uint32_t before = start;
      GPUOPS_ROLLED
      while (before + bins_[bin] < rank) before += bins_[bin++];
      found(i, bin, static_cast<int>(before), static_cast<int>(bins_[bin]));
    }
    team_.sync();
  }

  // Narrows a cut to one of the cleared bins, or does nothing if its rank is 0. If it `tightens`,
  // the window also shrinks to the keys that it has, which proves a tie.
  template <class Keys>
  GPUOPS_KERNEL void narrow(const Keys& keys, Cut<Key> cut, Search& search,
                            bool tightens = false) const {
    const Key low = cut.window.low;
    const Key span = cut.window.high - low;
    const int shift = std::max(bit_width(span) + 1 - bit_width(team_.size() * kBins), 0);
    const auto count = [&](Key key) { increment(bins_[(key - low) >> shift]); };
    if constexpr (requires { keys.count(cut, shift, bins_); }) {
      keys.count(cut, shift, bins_);
      tightens = false;
    } else if (tightens) {
      auto seen = Interval<Key>::empty();
      keys.each_inside(cut.window, [&](Key key) {
        count(key);
        seen = {std::min(seen.low, key), std::max(seen.high, key)};
      });
      cover(search.seen, seen);
    } else if (cut.rank != 0) {
      keys.each_inside(cut.window, count);
    }
    locate(
        1, [&](int) { return cut.rank; },
        [&](int, int bin, int before, int size) {
          const Key first = static_cast<Key>(bin) << shift;
          const Interval<Key> own{low + first,
                                  low + std::min(span, first + ((Key{1} << shift) - 1))};
          search = {{tightens ? common(own, search.seen) : own, cut.rank - before, size}};
        });
  }

  template <bool kFindsNeighbors, class Keys>
  GPUOPS_KERNEL void settle(const Keys& keys, Search& search) const {
    Cut<Key> cut = search.cut;
    const auto can_end = [&] { return cut.is_settled() || cut.size <= most_gathered(); };
    GPUOPS_ROLLED
    for (int last_size = kSuspectSize; !team_.holds_for_all_teams(can_end()); cut = search.cut) {
      clear();
      team_.sync();
      // So many keys in one bin, or as many as before, are probably ties.
      narrow(keys, can_end() ? Cut<Key>{} : cut, search, !can_end() && cut.size >= last_size);
      last_size = std::min(last_size, cut.size);
    }
    if (!kFindsNeighbors && team_.holds_for_all_teams(cut.is_settled())) return;
    if (!cut.is_settled()) {
      keys.each_inside(cut.window, [&](Key key) { list()[increment(search.gathered)] = key; });
    }
    if constexpr (kFindsNeighbors) {
      if (cut.rank == cut.size) see_neighbors(keys, cut, search);
    }
    team_.sync();
    if (!cut.is_settled()) rank_gathered(cut, search);
    team_.sync();
  }

 private:
  static constexpr int kSuspectSize = 25;

  struct alignas(16) Quad {
    uint32_t sizes[4];
  };

  template <class Body>
  GPUOPS_KERNEL void each_quad(Body body) const {
    constexpr unsigned kQuads = kBins / 4;
    if (team_.rank() >= team_.size()) return;
    Quad* own = reinterpret_cast<Quad*>(bins_) + team_.rank() * kQuads;
    // Neighbouring threads start in different banks.
    GPUOPS_UNROLLED
    for (unsigned i = 0; i < kQuads; ++i) body(own[(i + team_.rank() * kQuads / 8) % kQuads]);
  }

  // The gathered keys take the bins' place. Ranking them costs their number squared.
  GPUOPS_KERNEL Key* list() const { return reinterpret_cast<Key*>(bins_); }
  GPUOPS_KERNEL int most_gathered() const {
    // The smallest teams count again sooner than they rank.
    if (team_.size() <= 4) return 0;
    return std::min(team_.size() * kBins * 3 / 8, std::clamp(team_.size(), 24, 128));
  }

  GPUOPS_KERNEL void rank_gathered(Cut<Key> cut, Search& search) const {
    GPUOPS_ROLLED
    for (int i = team_.rank(); i < cut.size; i += team_.size()) {
      const Key own = list()[i];
      int below = 0;
      int copies = 0;
      GPUOPS_IN_PAIRS
      for (int other = 0; other < cut.size; ++other)
        below += list()[other] < own, copies += (list()[other] == own) & (other <= i);
      if (below + copies == cut.rank) search.cut = {{own, own}, copies, cut.size};
      if (below + copies == cut.rank + 1) search.seen.low = own;
    }
  }

  // Counted from the first key after the window, the keys before that wrap around to the top.
  template <class Keys>
  GPUOPS_KERNEL static void see_neighbors(const Keys& keys, Cut<Key> cut, Search& search) {
    auto seen = Interval<Key>::empty();
    keys.each([&, after = cut.window.high + 1](Key key) {
      seen = {std::min(seen.low, key - after), std::max(seen.high, key - after)};
    });
    cover(search.seen, seen);
  }

  // A team on the CPU is one thread.
#ifdef __CUDA_ARCH__
  GPUOPS_KERNEL static uint32_t increment(uint32_t& count) { return atomicAdd(&count, 1); }
#else
  GPUOPS_KERNEL static uint32_t increment(uint32_t& count) { return count++; }
#endif

  GPUOPS_KERNEL static void cover(Interval<Key>& all, Interval<Key> own) {
    if (own.low > own.high) return;
#ifdef __CUDA_ARCH__
    using Word = std::conditional_t<sizeof(Key) == 8, unsigned long long, unsigned>;
    atomicMin(reinterpret_cast<Word*>(&all.low), own.low);
    atomicMax(reinterpret_cast<Word*>(&all.high), own.high);
#else
    all = {std::min(all.low, own.low), std::max(all.high, own.high)};
#endif
  }

  const Team& team_;
  uint32_t* bins_;
};

}  // namespace gpuops
