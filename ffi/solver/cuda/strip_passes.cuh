// Finds a few ranks in each of some neighbouring slices, which it reads side by side from device
// memory. So it uses whole sectors of interleaved ones, however long they are.
//
// A sample sets the scale of a histogram, which narrows each rank's window to a bin. Each further
// pass counts a window's keys in finer bins, until they fit into shared memory. There a warp
// selects.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "collective/cuda/team.cuh"
#include "slices/cuda/teams.cuh"
#include "solver/bin_scale.h"
#include "solver/cuda/block_group.cuh"
#include "solver/team_selection.h"

namespace gpuops::cuda {

template <class Key>
class StripPasses : public TeamBlock {
 public:
  static constexpr int kKeys = 64 / sizeof(Key);
  // These leave each rank enough bins to narrow its window.
  static constexpr int kMostPairs = 8;
  static constexpr int kFewestWords = 256;

  // One rank.
  struct alignas(8) Target {
    enum State : uint8_t { kFound, kCounting, kGathering };

    Interval<Key> window;
    BinScale<Key> scale;
    // Among the window's keys, of which there are at most `size`.
    int rank, size;
    // Its part of the slice's words: bins, or else a count and the keys.
    int start, words;
    State state;
    // If not, another with the same window fills them.
    bool leads;
  };

  struct Pair {
    Target targets[2];
    int elements, numbers;
    // A key that the sample had often, such as 0. Its many copies are counted, and never gathered.
    Key tie;
    int ties;
  };

  struct Layout {
    Teams teams;
    int threads;
    int pairs;  // Of each slice.
    int words;  // A power of two.
    BlockGroup::Plan group = {};

    // Memory is far slower to give narrow parts of its lines, but a wider strip has coarser bins,
    // which cost a long slice more passes.
    static Layout within(const Slices& slices, int pairs, size_t bytes) {
      for (int widest = slices.length <= 8192 ? 32 : 16, words_each = 32;;
           widest /= 2, words_each /= 2) {
        const int count = slices.are_interleaved()
                              ? static_cast<int>(std::min<int64_t>(slices.step(), widest))
                              : 1;
        // Two smaller blocks take turns with their passes.
        const int threads = kLargestBlock / (count > 8 ? 1 : 2);
        const auto words =
            static_cast<int>(std::bit_floor<unsigned>(threads * words_each / std::max(count, 4)));
        const Layout own{Teams::of_strip(slices, threads, count), threads, pairs, words};
        if (own.bytes() <= bytes) return own;
      }
    }

    // The first three count the elements, the NaNs and the ties. With four, slices start in
    // different banks.
    GPUOPS_HOST_DEVICE int pitch() const { return words + kHeaderWords; }
    GPUOPS_HOST_DEVICE int word_bytes() const { return teams.count() * pitch() * sizeof(uint32_t); }
    size_t bytes() const {
      return word_bytes() + teams.count() * pairs * sizeof(Pair) + sizeof(BlockGroup) +
             threads / kWarp * sizeof(WarpMemory);
    }
  };

  __device__ StripPasses(const Slices& slices, const Layout& layout)
      : TeamBlock(slices, layout.teams, blockIdx.x / layout.group.blocks),
        slices_(slices),
        layout_(layout) {}

  // As HeldSlices's.
  template <class RanksOf, class Take>
  __device__ void run(RanksOf ranks_of, Take take) const {
    if (threadIdx.x == 0) group() = BlockGroup(layout_.group);
    BlockGroup(layout_.group).clear_memory();
    clear_words();
    draw_sample();
    count_all();
    pool();
    each_pair([&](int team, int index, Pair& pair) {
      pair.elements = static_cast<int>(header(team)[0]);
      pair.numbers = pair.elements - static_cast<int>(header(team)[1]);
      pair.ties = static_cast<int>(header(team)[2]);
      const Ranks ranks = ranks_of(team, index, pair.elements, pair.numbers);
      for (int i = 0; i < 2; ++i) {
        pair.targets[i].rank = static_cast<int>(ranks[i]);
        if (ranks.first < 0)
          pair.targets[i].window = {0, 0}, pair.targets[i].state = Target::kFound;
      }
    });
    __syncthreads();
    // A pass starts where the last one ended, which is still in the cache.
#pragma unroll 1
    for (bool goes_back = true;; goes_back = !goes_back) {
      each_target([&](const Pair& pair, Target& target, const uint32_t* words) {
        narrow(pair, target, words);
      });
      __syncthreads();
      bool goes_on = false;
      each_pair([&](int, int index, Pair& pair) { goes_on = plan(index, pair); });
      if (!__syncthreads_or(goes_on)) break;
      clear_words();
      __syncthreads();
      take_windows(goes_back);
      pool();
    }
    if (group().rank() != 0) return;
    each_pair([&](int team, int index, const Pair& pair) {
      take(team, index, pair.elements, pair.numbers,
           Interval<Key>{pair.targets[0].window.low, pair.targets[1].window.low});
    });
  }

 private:
  static constexpr int kHeaderWords = 4;
  // Before the keys that are gathered, which may have 64 bits.
  static constexpr int kCountWords = 2;
  // For each thread.
  static constexpr int kSampled = 4;

  static constexpr int kWarpBins = 4;
  struct alignas(16) WarpMemory {
    uint32_t bins[kWarp * kWarpBins];
    CutSearch<Key> search;
  };

  // A lane's share of those that a pass has gathered.
  struct GatheredKeys {
    const Key* keys;
    int count;

    template <class Body>
    __device__ void each(Body body) const {
#pragma unroll 1
      for (int i = lane_index(); i < count; i += kWarp) body(keys[i]);
    }
    template <class Body>
    __device__ void each_inside(Interval<Key> window, Body body) const {
      each([&](Key key) {
        if (key - window.low <= window.high - window.low) body(key);
      });
    }
  };

  // Shared memory has these, in this order.
  __device__ uint32_t* header(int team) const {
    return dynamic_shared<uint32_t>() + team * layout_.pitch();
  }
  __device__ uint32_t* words(int team) const { return header(team) + kHeaderWords; }
  __device__ WarpMemory* of_warp(int warp) const {
    return reinterpret_cast<WarpMemory*>(header(layout_.teams.count())) + warp;
  }
  __device__ Pair* pairs(int team) const {
    return reinterpret_cast<Pair*>(of_warp(layout_.threads / kWarp)) + team * layout_.pairs;
  }
  __device__ BlockGroup& group() const {
    return *reinterpret_cast<BlockGroup*>(pairs(layout_.teams.count()));
  }

  __device__ Target& target(int team, int index) const {
    return pairs(team)[index / 2].targets[index % 2];
  }
  template <class Words>
  __device__ static auto* gathered(Words* words) {
    return reinterpret_cast<std::conditional_t<std::is_const_v<Words>, const Key, Key>*>(
        words + kCountWords);
  }
  __device__ Key last_number() const { return static_cast<Key>(slices_.codec.numbers().high); }

  // A thread for each.
  template <class Body>
  __device__ void each_pair(Body body) const {
    const auto [team, index] = layout_.teams.by_rank(threadIdx.x);
    if (team < count && index < layout_.pairs) body(team, index, pairs(team)[index]);
  }

  // A warp for each that is not yet found.
  template <class Body>
  __device__ void each_target(Body body) const {
#pragma unroll 1
    for (int i = threadIdx.x / kWarp; i < layout_.teams.count() * 2 * layout_.pairs;
         i += layout_.threads / kWarp) {
      const auto [team, index] = layout_.teams.by_rank(i);
      if (team >= count) continue;
      Target& own = target(team, index);
      if (own.state != Target::kFound) body(pairs(team)[index / 2], own, words(team) + own.start);
    }
  }

  // Calls `visit(keys, included)` for this thread's share of its slice.
  template <class Visit>
  __device__ void each_batch(bool goes_back, Visit visit) const {
    const Slice slice(slices_, first + member.team);
    const int size = layout_.teams.size();
    const int batches = ceil_div(static_cast<int>(slices_.length), kKeys * size);
#pragma unroll 1
    for (int batch = group().rank(); batch < batches; batch += layout_.group.blocks) {
      const int start = (goes_back ? batches - 1 - batch : batch) * kKeys * size + member.rank;
      Key keys[kKeys];
      const int included = layout_.teams.read_linear(
          slice, start, size, layout_.teams.share(static_cast<int>(slices_.length), start), keys);
      visit(keys, included);
    }
  }

  __device__ void clear_words() const {
#pragma unroll 1
    for (int i = threadIdx.x; i < layout_.word_bytes() / 16; i += layout_.threads)
      dynamic_shared<uint4>()[i] = {};
  }

  // Every block of the group draws the same.
  __device__ void draw_sample() const {
    if (threadIdx.x < count)
      target(threadIdx.x, 0).window = {last_number(), 0}, pairs(threadIdx.x)->tie = last_number();
    __syncthreads();
    if (member.team < count) {
      const int size = layout_.teams.size();
      const auto length = static_cast<int>(slices_.length);
      const int spacing = length / (kSampled * size);
      Key keys[kSampled];
      layout_.teams.read_linear({slices_, first + member.team}, member.rank * spacing,
                                size * spacing, kSampled, keys);
      Interval<Key> seen{last_number(), 0};
#pragma unroll
      for (const Key key : keys)
        seen = {min(seen.low, key), max(seen.high, key < last_number() ? key : 0)};
      using Atomic = std::conditional_t<sizeof(Key) == 8, Word, unsigned>;
      Interval<Key>& all = target(member.team, 0).window;
      atomicMin(reinterpret_cast<Atomic*>(&all.low), seen.low);
      atomicMax(reinterpret_cast<Atomic*>(&all.high), seen.high);
      if (keys[0] == keys[2] && (keys[0] == keys[1] || keys[0] == keys[3])) {
        atomicMin(reinterpret_cast<Atomic*>(&pairs(member.team)->tie), keys[0]);
      }
    }
    __syncthreads();
    Interval<Key> seen{};
    each_pair([&](int team, int index, Pair& pair) {
      seen = target(team, 0).window;
      if (index != 0) pair.tie = pairs(team)->tie;
    });
    __syncthreads();
    each_pair([&](int, int index, Pair& pair) {
      const Interval<Key> all{0, last_number()};
      const BinScale<Key> scale(slices_.codec, seen.low <= seen.high ? seen : all, layout_.words,
                                true);
      pair.targets[0] =
          pair.targets[1] = {all, scale, 0, 0, 0, layout_.words, Target::kCounting, false};
      pair.targets[0].leads = index == 0;
    });
    __syncthreads();
  }

  // What a slice lacks counts as the last key, which changes no rank's.
  __device__ void count_all() const {
    if (member.team >= count) return;
    const BinScale<Key> scale = target(member.team, 0).scale;
    uint32_t* bins = words(member.team);
    uint32_t elements = 0;
    uint32_t nans = 0;
    uint32_t ties = 0;
    each_batch(false, [&, tie = pairs(member.team)->tie](const Key(&keys)[kKeys], int included) {
      elements += included;
#pragma unroll
      for (const Key key : keys) atomicAdd(bins + scale.bin(key), 1), ties += key == tie;
      if (!slices_.codec.type().is_float()) return;
      nans += included - kKeys;
#pragma unroll
      for (const Key key : keys) nans += key > last_number();
    });
    atomicAdd(header(member.team), elements);
    if (nans != 0) atomicAdd(header(member.team) + 1, nans);
    if (ties != 0) atomicAdd(header(member.team) + 2, ties);
  }

  __device__ void take_windows(bool goes_back) const {
    uint32_t leaders = 0;
#pragma unroll 1
    for (int i = 0; member.team < count && i < 2 * layout_.pairs; ++i)
      leaders |= uint32_t{target(member.team, i).leads} << i;
    if (leaders == 0) return;
    each_batch(goes_back, [&](const Key(&keys)[kKeys], int) {
#pragma unroll 1
      for (uint32_t left = leaders; left != 0; left &= left - 1) {
        const Target& own = target(member.team, __ffs(left) - 1);
        uint32_t* part = words(member.team) + own.start;
        const Key low = own.window.low;
        const Key span = own.window.high - low;
        if (own.state == Target::kGathering) {
          const Key tie = pairs(member.team)->tie;
#pragma unroll
          for (const Key key : keys) {
            if ((key - low <= span) & (key != tie)) gathered(part)[atomicAdd(part, 1)] = key;
          }
          continue;
        }
        const BinScale<Key> scale = own.scale;
#pragma unroll
        for (const Key key : keys) {
          if (key - low <= span) atomicAdd(part + scale.bin(key), 1);
        }
      }
    });
  }

  // Gives every block of the group the findings of all.
  __device__ void pool() const {
    __syncthreads();
    if (layout_.group.blocks == 1) return;
    uint32_t* all = group().scratch().words();
    if (threadIdx.x < kHeaderWords * count) {
      const int index = threadIdx.x / kHeaderWords * layout_.pitch() + threadIdx.x % kHeaderWords;
      atomicAdd(all + index, header(0)[index]);
    }
    each_target([&](const Pair&, const Target& target, const uint32_t* own) {
      if (!target.leads) return;
      uint32_t* pooled = all + (own - header(0));
      if (target.state == Target::kGathering) {
        const uint32_t before =
            __shfl_sync(kWholeWarp, lane_index() == 0 ? atomicAdd(pooled, own[0]) : 0, 0);
        for (uint32_t i = lane_index(); i < own[0]; i += kWarp)
          gathered(pooled)[before + i] = gathered(own)[i];
        return;
      }
      for (int i = lane_index(); i < target.words; i += kWarp) {
        if (own[i] != 0) atomicAdd(pooled + i, own[i]);
      }
    });
    group().sync();
#pragma unroll 4
    for (int i = threadIdx.x; i < layout_.word_bytes() / 16; i += layout_.threads) {
      dynamic_shared<uint4>()[i] = __ldcg(reinterpret_cast<const uint4*>(all) + i);
    }
    __syncthreads();
  }

  // The whole warp must call these.

  __device__ Key select(const Pair& pair, Interval<Key> window, int rank, GatheredKeys keys) const {
    if (window.low <= pair.tie && pair.tie <= window.high) {
      int below = 0;
      keys.each([&](Key key) { below += key < pair.tie; });
      below = warp_sum(below);
      if (rank >= below && rank < below + pair.ties) return pair.tie;
      if (rank >= below) rank -= pair.ties;
    }
    const Team<Seating::kInWarp> warp(kWarp);
    WarpMemory& memory = *of_warp(threadIdx.x / kWarp);
    if (lane_index() == 0) memory.search = {{window, rank + 1, keys.count}};
    warp.sync();
    TeamSelection<Key, kWarpBins, Team<Seating::kInWarp>>(warp, memory.bins)
        .template settle<true>(keys, memory.search);
    return memory.search.neighbors().low;
  }

  __device__ void narrow(const Pair& pair, Target& shared, const uint32_t* words) const {
    Interval<Key> window = shared.window;
    int rank = shared.rank;
    int size = 0;
    if (shared.state == Target::kGathering) {
      window.low = window.high =
          select(pair, window, rank, {gathered(words), static_cast<int>(words[0])});
    } else {
      int bin = 0;
#pragma unroll 1
      for (int bins = shared.words; bins > 1;) {
        const int share = max(bins / kWarp, 1);
        uint32_t own = 0;
        // Neighbouring lanes start in different banks.
        for (int i = 0; lane_index() < bins && i < share; ++i)
          own += words[bin + lane_index() * share + ((i + lane_index()) & (share - 1))];
        const uint32_t before = Team<Seating::kInWarp>(kWarp).sum_before(own);
        const int lane =
            __ffs(__ballot_sync(kWholeWarp, static_cast<int>(before + own) > rank)) - 1;
        rank -= __shfl_sync(kWholeWarp, before, lane);
        size = __shfl_sync(kWholeWarp, own, lane);
        bin += lane * share;
        bins = share;
      }
      window = shared.scale.keys(bin, bin, window);
    }
    __syncwarp();
    if (lane_index() == 0) shared.window = window, shared.rank = rank, shared.size = size;
  }

  // Shares out the pair's words for the next pass, and returns whether it needs one.
  __device__ bool plan(int index, Pair& pair) const {
    const Interval<Key> low = pair.targets[0].window;
    const Interval<Key> high = pair.targets[1].window;
    const bool are_alike = low.low == high.low && low.high == high.high;
    const int half = layout_.words / (4 * layout_.pairs) * 2;
    const int room = are_alike ? 2 * half : half;
    const int capacity = (room - kCountWords) * int{sizeof(uint32_t)} / int{sizeof(Key)};
#pragma unroll 1
    for (int i = 0; i < 2; ++i) {
      Target& own = pair.targets[i];
      const bool has_tie = own.window.low <= pair.tie && pair.tie <= own.window.high;
      own.state = own.window.low == own.window.high            ? Target::kFound
                  : own.size - has_tie * pair.ties <= capacity ? Target::kGathering
                                                               : Target::kCounting;
      own.leads = own.state != Target::kFound && (i == 0 || !are_alike);
      own.start = (2 * index + (are_alike ? 0 : i)) * half;
      own.words = 1 << (bit_width(room) - 1);
      own.scale = {slices_.codec, own.window, own.words, false};
    }
    return pair.targets[0].leads || pair.targets[1].leads;
  }

  const Slices& slices_;
  const Layout& layout_;
};

}  // namespace gpuops::cuda
