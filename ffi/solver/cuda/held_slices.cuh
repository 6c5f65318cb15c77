// Holds the keys of a block's slices in shared memory, where a team selects a few ranks of each.
// A sample sets the scale of the first histogram, which serves them all.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "collective/cuda/team.cuh"
#include "slices/cuda/pack.cuh"
#include "slices/cuda/teams.cuh"
#include "solver/bin_scale.h"
#include "solver/team_selection.h"

namespace gpuops::cuda {

template <class Key>
class HeldSlices : public TeamBlock {
 public:
  // For each thread.
  static constexpr int kKeys = 128 / sizeof(Key);
  static constexpr int kBins = 16;

  struct Layout {
    Teams teams;
    int targets;  // Of each slice.

    static size_t team_bytes(int size, int targets) {
      return size * (kKeys * sizeof(Key) + kPackBytes + (kBins + 1) * sizeof(uint32_t)) +
             kPackBytes + sizeof(Header) + targets * sizeof(Target);
    }
  };

  __device__ HeldSlices(const Slices& slices, const Layout& layout)
      : TeamBlock(slices, layout.teams, blockIdx.x), slices_(slices), layout_(layout) {}

  // The whole block must call this. `ranks_of(team, index, elements, numbers)` returns ranks among
  // the numbers, or a negative one. `take(team, index, elements, numbers, keys)` gets their keys.
  template <class RanksOf, class Take>
  __device__ void run(RanksOf ranks_of, Take take) const {
    const bool has_slice = member.team < count;
    // A spare thread follows the first team, but has neither keys nor bins.
    const int own = has_slice ? member.team : 0;
    const Seat seat{starts(own), starts(0), members(), size(), has_slice ? member.rank : kSpare};
    const OwnKeys keys{&pack(threadIdx.x, 0), has_slice};
    const TeamSelection<Key, kBins, Seat> selection(seat, bins(own));
    const auto last = static_cast<Key>(slices_.codec.numbers().high);

    selection.clear();
    stage();
    each_target([&](int team, int index, Target& target) {
      const Ranks ranks = ranks_of(team, index, header(team).elements, header(team).numbers);
      target = {{{{0, 0}, 0, 1}}, static_cast<int>(max(ranks.first + 1, int64_t{0}))};
      if (index == 0) header(team).first = first_bins(team, last);
    });
    __syncthreads();
    header(own).first.count(keys, bins(own));
    selection.locate(
        layout_.targets, [&](int i) { return targets(own)[i].rank; },
        [&](int i, int bin, int before, int inside) {
          // What a slice lacks ties with the greatest integer, which changes no rank's key.
          if (slices_.codec.type().is_float()) inside = min(inside, header(own).numbers - before);
          Target& target = targets(own)[i];
          target.search.cut = {header(own).first.keys(bin, last), target.rank - before, inside};
        });
#pragma unroll 1
    for (int i = 0; i < layout_.targets; ++i)
      selection.template settle<true>(keys, targets(own)[i].search);
    each_target([&](int team, int index, const Target& target) {
      take(team, index, header(team).elements, header(team).numbers, target.search.neighbors());
    });
  }

 private:
  using Keys = Pack<Key>;
  static constexpr int kPacks = kKeys / kLanes<Key>;
  static constexpr int kSpare = kLargestBlock;

  // A key that the sample repeats, such as 0, cuts its bin in three. So its many copies crowd no
  // other key.
  struct FirstBins {
    BinScale<Key> scale;
    Key tie;
    bool has_tie;

    template <class OwnKeys>
    __device__ void count(const OwnKeys& keys, uint32_t* bins) const {
      const FirstBins own = *this;
      if (!has_tie) return keys.each([&](Key key) { atomicAdd(bins + own.scale.bin(key), 1); });
      keys.each([&](Key key) {
        atomicAdd(bins + own.scale.bin(key) + (key >= own.tie) + (key > own.tie), 1);
      });
    }

    // Of a bin that is not empty.
    __device__ Interval<Key> keys(int bin, Key last) const {
      const int beyond = has_tie ? bin - scale.bin(tie) : 0;
      if (beyond == 1) return {tie, tie};
      if (beyond > 1) return scale.keys(bin - 2, bin - 2, {tie + 1, last});
      return scale.keys(bin, bin, {0, has_tie ? tie - 1 : last});
    }
  };

  struct alignas(8) Header {
    FirstBins first;
    int elements;
    int numbers;
  };

  struct Target {
    CutSearch<Key> search;
    int rank;  // The keys before the cut.
  };

  // A Team of any size, which sits as it reads. All of the block's run in step.
  struct Seat {
    uint32_t *own_starts, *all_starts;
    int members, team_size, own_rank;

    __device__ int size() const { return team_size; }
    __device__ int rank() const { return own_rank; }
    __device__ void sync() const { __syncthreads(); }
    __device__ bool holds_for_all_teams(bool own) const { return __syncthreads_and(own); }

    __device__ uint32_t sum_before(uint32_t own) const {
      if (own_rank != kSpare) own_starts[own_rank] = own;
      sync();
      const bool is_member = threadIdx.x < members;
      const uint32_t before =
          Team<Seating::kBlock>(blockDim.x).sum_before(is_member ? all_starts[threadIdx.x] : 0);
      if (is_member) all_starts[threadIdx.x] = before;
      sync();
      return own_rank != kSpare ? own_starts[own_rank] - own_starts[0] : 0;
    }
  };

  struct OwnKeys {
    const Keys* packs;
    bool exist;

    template <class Body>
    __device__ void each(Body body) const {
      if (!exist) return;
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        const Keys keys = packs[i];
#pragma unroll
        for (int lane = 0; lane < kLanes<Key>; ++lane) body(keys[lane]);
      }
    }

    // Few are inside, so a branch for each key would cost more.
    template <class Body>
    __device__ void each_inside(Interval<Key> window, Body body) const {
      uint32_t inside = 0;
      uint32_t bit = 1;
      each([&](Key key) {
        if (key - window.low <= window.high - window.low) inside += bit;
        bit *= 2;
      });
#pragma unroll 1
      for (; inside != 0; inside &= inside - 1)
        body(reinterpret_cast<const Key*>(packs)[__ffs(inside) - 1]);
    }
  };

  __device__ int size() const { return layout_.teams.size(); }
  __device__ int members() const { return size() * layout_.teams.count(); }

  // Shared memory has these, in this order. Spare packs keep neighbours in different banks.
  __device__ Keys& pack(int thread, int i) const {
    return dynamic_shared<Keys>()[thread * (kPacks + 1) + i];
  }
  __device__ uint32_t* bins(int team) const {
    return reinterpret_cast<uint32_t*>(&pack(members(), team)) + team * size() * kBins;
  }
  __device__ Header& header(int team) const {
    return reinterpret_cast<Header*>(bins(layout_.teams.count()))[team];
  }
  __device__ Target* targets(int team) const {
    return reinterpret_cast<Target*>(&header(layout_.teams.count())) + team * layout_.targets;
  }
  __device__ uint32_t* starts(int team) const {
    return reinterpret_cast<uint32_t*>(targets(layout_.teams.count())) + team * size();
  }

  // These steps are a thread's work, so they run side by side.
  template <class Body>
  __device__ void each_target(Body body) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < layout_.teams.count() * layout_.targets; i += blockDim.x) {
      const auto [team, index] = layout_.teams.by_rank(i);
      if (team < count) body(team, index, targets(team)[index]);
    }
  }

  __device__ void stage() const {
    const auto length = static_cast<int>(slices_.length);
    if (threadIdx.x < count) header(threadIdx.x) = {{}, length, length};
    int missing = 0;
    int nans = 0;
    if (member.team < count) {
      Key keys[kKeys];
      const Slice slice(slices_, first + member.team);
      const auto room =
          layout_.teams.fetch(slice, member.rank, reinterpret_cast<Key*>(&pack(threadIdx.x, 0)), 1);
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
  __device__ FirstBins first_bins(int team, Key last) const {
    Interval<Key> seen{last, 0};
    Key previous = last;
    Key tie = last;
    int repeats = 0;
    OwnKeys{&pack(layout_.teams.thread_of({team, size() / 2}), 0), true}.each([&](Key key) {
      const bool is_number = key < last;
      seen = {min(seen.low, key), max(seen.high, is_number ? key : 0)};
      if ((key == std::exchange(previous, key)) & is_number) tie = key, ++repeats;
    });
    if (seen.low > seen.high) seen = {0, last};
    // One repeat may be chance, and so few keys have a bin each anyway.
    const int bins = size() * kBins;
    const bool has_tie = repeats > 1 && seen.high - seen.low >= bins;
    return {{slices_.codec, seen, bins - 2 * has_tie, true}, tie, has_tie};
  }

  const Slices& slices_;
  const Layout& layout_;
};

}  // namespace gpuops::cuda
