// Finds a few ranks in each of a block's slices, whose keys lie in shared memory.
//
// A sample of a slice sets the scale of a histogram, which tells each rank's bin. The bin's few
// keys are gathered and ranked. If they are too many, those that were gathered set the next scale.
// All teams take each step together, and the steps that are a thread's work run side by side.
#pragma once

#include <algorithm>
#include <cstdint>

#include "collective/cuda/team.cuh"
#include "slices/cuda/pack.cuh"
#include "slices/cuda/teams.cuh"
#include "solver/bin_scale.h"

namespace gpuops::cuda {

template <class Key>
class TeamSelection : public TeamBlock {
 public:
  // For each thread.
  static constexpr int kKeys = 128 / sizeof(Key);
  static constexpr int kBins = 16;

  // One rank, or two that are next to each other.
  struct alignas(8) Target {
    enum State : uint8_t { kFound, kToLocate, kToGather, kToSplit, kCrowded, kWaiting };

    // The keys that can have the ranks, and in the end theirs.
    Interval<Key> window;
    // The last key of the first rank's bin, if the second rank lies in another.
    Key split;
    int rank;
    // The ranks of the window's keys.
    int first, end;
    int gathered;
    uint8_t gap;
    uint8_t levels;
    State state;
  };

  struct Layout {
    Teams teams;
    int targets;   // Of each slice.
    int capacity;  // The keys that each can gather.

    static int capacity_for(int team_size) { return std::clamp(team_size, 24, 128) | 1; }

    static size_t team_bytes(int size, int targets) {
      return size * (kKeys * sizeof(Key) + kPackBytes + (kBins + 1) * sizeof(uint32_t)) +
             sizeof(Header) + targets * (sizeof(Target) + capacity_for(size) * sizeof(Key)) +
             sizeof(uint32_t);
    }
  };

  __device__ TeamSelection(const Slices& slices, const Layout& layout)
      : TeamBlock(slices, layout.teams, blockIdx.x), slices_(slices), layout_(layout) {}

  // The whole block must call this. `ranks_of(team, index, elements, numbers)` returns ranks among
  // the numbers, or a negative one. `take(team, index, elements, numbers, keys)` gets their keys.
  template <class RanksOf, class Take>
  __device__ void run(RanksOf ranks_of, Take take) const {
    stage();
    each_target([&](int team, int index, Target& target) {
      Header& own = header(team);
      const Ranks ranks = ranks_of(team, index, own.elements, own.numbers);
      const auto last = static_cast<Key>(slices_.codec.numbers().high);
      // What a slice lacks ties with the greatest integer, which changes no rank's key.
      const int end = slices_.codec.type().is_float() ? own.numbers : size() * kKeys;
      target = {{0, last},
                0,
                static_cast<int>(ranks.first),
                0,
                end,
                0,
                static_cast<uint8_t>(ranks.gap),
                0,
                ranks.first < 0 ? Target::kFound : Target::kToLocate};
      if (index == 0) own.scale = first_scale(team, last);
    });
    __syncthreads();
#pragma unroll 1
    while (true) {
      count_bins();
      each_target([&](int team, int, Target& target) { locate(team, target); });
      __syncthreads();
      each_own_target([&](Target& target, Key* list) { gather(target, list); });
      __syncthreads();
      each_own_target([&](Target& target, Key* list) { rank_gathered(target, list); });
      __syncthreads();
      if (!__syncthreads_or(threadIdx.x < count && refine(threadIdx.x))) break;
      clear_bins();
      __syncthreads();
    }
    each_target([&](int team, int index, const Target& target) {
      take(team, index, header(team).elements, header(team).numbers, target.window);
    });
  }

 private:
  using Keys = Pack<Key>;
  static constexpr int kPacks = kKeys / kLanes<Key>;
  // Later scales span the whole window, so that no data can mislead them.
  static constexpr int kSampledLevels = 3;

  struct alignas(8) Header {
    BinScale<Key> scale;
    int elements;
    int numbers;
    bool is_counting;
  };

  __device__ int size() const { return layout_.teams.size(); }
  __device__ int members() const { return size() * layout_.teams.count(); }

  // Shared memory has these, in this order. A spare pack keeps threads in different banks.
  __device__ Keys& pack(int thread, int i) const {
    return dynamic_shared<Keys>()[thread * (kPacks + 1) + i];
  }
  __device__ uint32_t* bins(int team) const {
    return reinterpret_cast<uint32_t*>(&pack(members(), 0)) + team * size() * kBins;
  }
  __device__ Header& header(int team) const {
    return reinterpret_cast<Header*>(bins(layout_.teams.count()))[team];
  }
  __device__ Target* targets(int team) const {
    return reinterpret_cast<Target*>(&header(layout_.teams.count())) + team * layout_.targets;
  }
  __device__ Key* lists(int team) const {
    return reinterpret_cast<Key*>(targets(layout_.teams.count())) +
           team * layout_.targets * layout_.capacity;
  }
  // For each thread's share of the bins, the keys before it in the whole block.
  __device__ uint32_t* starts(int team) const {
    return reinterpret_cast<uint32_t*>(lists(layout_.teams.count())) + team * size();
  }

  __device__ Key& key(int thread, int i) const {
    return reinterpret_cast<Key*>(&pack(thread, 0))[i];
  }

  // Calls `body(i, key)` for this thread's keys.
  template <class Body>
  __device__ void each_key(Body body) const {
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const Keys keys = pack(threadIdx.x, i);
#pragma unroll
      for (int lane = 0; lane < kLanes<Key>; ++lane) body(i * kLanes<Key> + lane, keys[lane]);
    }
  }

  template <class Body>
  __device__ void each_target(Body body) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < layout_.teams.count() * layout_.targets; i += blockDim.x) {
      const auto [team, index] = layout_.teams.by_rank(i);
      if (team < count) body(team, index, targets(team)[index]);
    }
  }

  template <class Body>
  __device__ void each_own_target(Body body) const {
#pragma unroll 1
    for (int i = 0; member.team < count && i < layout_.targets; ++i) {
      body(targets(member.team)[i], lists(member.team) + i * layout_.capacity);
    }
  }

  __device__ void clear_bins() const {
    if (threadIdx.x >= members()) return;
#pragma unroll
    for (int i = 0; i < kBins / 4; ++i)
      reinterpret_cast<uint4*>(bins(0))[i * members() + threadIdx.x] = {};
  }

  __device__ void stage() const {
    const auto length = static_cast<int>(slices_.length);
    if (threadIdx.x < count) header(threadIdx.x) = {{}, length, length, true};
    clear_bins();
    int missing = 0;
    int nans = 0;
    if (member.team < count) {
      Key keys[kKeys];
      const Slice slice(slices_, first + member.team);
      const auto room = layout_.teams.fetch(slice, member.rank, &key(threadIdx.x, 0), 1);
      const int included = layout_.teams.read(slice, member.rank, room, keys);
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        pack(threadIdx.x, i) =
            Keys::from_lanes([&](int lane) { return keys[i * kLanes<Key> + lane]; });
      }
      missing = layout_.teams.share(length, member.rank) - included;
      if (slices_.codec.type().is_float()) {
        nans = included - kKeys;
#pragma unroll
        for (const Key own : keys) nans += own > static_cast<Key>(slices_.codec.numbers().high);
      }
    }
    __syncthreads();
    if (missing != 0) atomicAdd(&header(member.team).elements, -missing);
    if (missing + nans != 0) atomicAdd(&header(member.team).numbers, -missing - nans);
    __syncthreads();
  }

  // One thread's keys are a sample of the whole slice.
  __device__ BinScale<Key> first_scale(int team, Key last) const {
    const int thread = layout_.teams.thread_of({team, size() / 2});
    Interval<Key> seen{last, 0};
#pragma unroll 2
    for (int i = 0; i < kPacks; ++i) {
      const Keys keys = pack(thread, i);
#pragma unroll
      for (int lane = 0; lane < kLanes<Key>; ++lane) {
        seen = {min(seen.low, keys[lane]), max(seen.high, keys[lane] < last ? keys[lane] : 0)};
      }
    }
    return {slices_.codec, seen.low <= seen.high ? seen : Interval<Key>{0, last}, size() * kBins,
            true};
  }

  __device__ void count_bins() const {
    if (member.team < count && header(member.team).is_counting) {
      const BinScale<Key> scale = header(member.team).scale;
      uint32_t* own = bins(member.team);
      each_key([&](int, Key key) { atomicAdd(own + scale.bin(key), 1); });
    }
    __syncthreads();
    uint32_t sum = 0;
#pragma unroll
    for (int i = 0; threadIdx.x < members() && i < kBins / 4; ++i) {
      // Neighbouring threads start in different banks.
      const uint4 sizes =
          reinterpret_cast<uint4*>(bins(0) + threadIdx.x * kBins)[(i + threadIdx.x / 2) % 4];
      sum += sizes.x + sizes.y + sizes.z + sizes.w;
    }
    const uint32_t before = Team<Seating::kBlock>(blockDim.x).sum_before(sum);
    if (threadIdx.x < members()) starts(0)[threadIdx.x] = before;
    __syncthreads();
  }

  __device__ void locate(int team, Target& shared) const {
    if (shared.state != Target::kToLocate) return;
    Target target = shared;
    const uint32_t* sizes = bins(team);
    const uint32_t* own = starts(team);
    struct Place {
      int bin, first, end;
    };
    const auto place_of = [&](int rank) {
      const int share = partition_point(
          size() - 1, [&](int i) { return static_cast<int>(own[i + 1] - own[0]) <= rank; });
      Place place{share * kBins - 1, 0, static_cast<int>(own[share] - own[0])};
#pragma unroll 1
      while (place.end <= rank)
        place = {place.bin + 1, place.end, place.end + static_cast<int>(sizes[place.bin + 1])};
      return place;
    };
    const Place low = place_of(target.rank);
    const Place high = target.rank + target.gap < low.end ? low : place_of(low.end);
    const BinScale<Key> scale = header(team).scale;
    target.split = scale.keys(low.bin, low.bin, target.window).high;
    target.window = scale.keys(low.bin, high.bin, target.window);
    target.first = max(target.first, low.first);
    target.end = min(target.end, high.end);
    target.gathered = 0;
    ++target.levels;
    target.state = target.window.low == target.window.high         ? Target::kFound
                   : target.end - target.first <= layout_.capacity ? Target::kToGather
                   : high.bin != low.bin                           ? Target::kToSplit
                                                                   : Target::kCrowded;
    shared = target;
  }

  __device__ void gather(Target& target, Key* list) const {
    if (target.state == Target::kFound) return;
    if (target.state == Target::kToSplit) {
      // The ranks are the last key of one bin and the first of another.
      Interval<Key> own{0, ~Key{0}};
      each_key([&, split = target.split](int, Key key) {
        own = {key <= split ? max(own.low, key) : own.low,
               key > split ? min(own.high, key) : own.high};
      });
      using Word = std::conditional_t<sizeof(Key) == 8, unsigned long long, unsigned>;
      atomicMax(reinterpret_cast<Word*>(&target.window.low), own.low);
      atomicMin(reinterpret_cast<Word*>(&target.window.high), own.high);
      return;
    }
    // A crowded one keeps its sample while it waits for its turn.
    if (target.state == Target::kWaiting) return;
    uint32_t inside = 0;
    each_key([&, low = target.window.low, span = target.window.high - target.window.low](int i,
                                                                                         Key key) {
      if (key - low <= span) inside += 1u << i;
    });
#pragma unroll 1
    for (; inside != 0; inside &= inside - 1) {
      const int place = atomicAdd(&target.gathered, 1);
      if (place >= layout_.capacity) return;
      list[place] = key(threadIdx.x, __ffs(inside) - 1);
    }
  }

  __device__ void rank_gathered(Target& target, const Key* list) const {
    if (target.state != Target::kToGather) return;
    const int gathered = target.gathered;
#pragma unroll 1
    for (int i = member.rank; i < gathered; i += size()) {
      const Key own = list[i];
      int place = target.first;
#pragma unroll 2
      for (int other = 0; other < gathered; ++other)
        place += list[other] < own || (list[other] == own && other < i);
      if (place == target.rank) target.window.low = own;
      if (place == target.rank + target.gap) target.window.high = own;
    }
  }

  // Turns to the slice's next crowded target, and returns whether it has one.
  __device__ bool refine(int team) const {
    Header& own = header(team);
    own.is_counting = false;
#pragma unroll 1
    for (int index = 0; index < layout_.targets; ++index) {
      Target& target = targets(team)[index];
      target.state = target.state >= Target::kCrowded ? Target::kWaiting : Target::kFound;
      if (target.state == Target::kFound || own.is_counting) continue;
      const bool samples = target.levels < kSampledLevels;
      const Key* list = lists(team) + index * layout_.capacity;
      Interval<Key> seen{list[0], list[0]};
      int ties = 0;
#pragma unroll 1
      for (int i = 0; i < layout_.capacity; ++i) {
        seen = {min(seen.low, list[i]), max(seen.high, list[i])};
        ties += list[i] == list[0];
      }
      if (target.levels == 1 && 4 * ties > 3 * layout_.capacity) seen = {list[0], list[0]};
      own.scale = {slices_.codec, samples ? seen : target.window, size() * kBins, samples};
      own.is_counting = true;
      target.state = Target::kToLocate;
    }
    return own.is_counting;
  }

  const Slices& slices_;
  const Layout& layout_;
};

}  // namespace gpuops::cuda
