#pragma once

#include <bit>
#include <cstdint>

#include "collective/cuda/team.cuh"
#include "numeric/ranks.h"

namespace gpuops::cuda {

// A chosen score, and its place among those that were searched. The best sorts first.
template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key place;
  Key complement;

  __device__ bool operator<(const Entry& other) const {
    if constexpr (sizeof(Key) == 4) {
      return std::bit_cast<uint64_t>(*this) < std::bit_cast<uint64_t>(other);
    } else {
      return complement != other.complement ? complement < other.complement : place < other.place;
    }
  }
};

// A team's entries in shared memory. Gaps keep its threads in different banks.
template <class Key>
class Entries {
 public:
  static int bytes(int count) { return spaced(count) * sizeof(Entry<Key>); }

  __device__ Entries(std::byte* memory, int count)
      : all_(reinterpret_cast<Entry<Key>*>(memory)), count_(count) {}

  __device__ Entry<Key>& operator[](int index) const { return all_[spaced(index)]; }

  // Calls `visit(rank, entry)` once for each entry, on any thread. They must all have been written.
  template <bool kIsBlock, class Visit>
  __device__ void rank(const Team<kIsBlock>& team, Visit visit) const {
    // So few, for each thread or in all, are ranked sooner by counting the better ones.
    const bool counts = count_ <= 16 || count_ <= min(team.size(), 128);
    if (!counts) sort(team);
#pragma unroll 1
    for (int i = team.rank(); i < count_; i += team.size()) {
      const Entry<Key> own = (*this)[i];
      int place = counts ? 0 : i;
#pragma unroll 4
      for (int other = 0; other < (counts ? count_ : 0); ++other) place += (*this)[other] < own;
      visit(place, own);
    }
  }

 private:
  static constexpr int kStagesAtOnce = 3;
  static constexpr int kHeld = 1 << kStagesAtOnce;

  GPUOPS_HOST_DEVICE static int spaced(int index) { return index + (index >> 4); }

  // Compares each entry with the one whose index differs in these bits.
  template <int kBits>
  __device__ static void exchange(Entry<Key> (&held)[kHeld]) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (i > (i ^ kBits)) continue;
      const Entry<Key> a = held[i];
      const Entry<Key> b = held[i ^ kBits];
      const bool swaps = b < a;
      held[i] = {swaps ? b.place : a.place, swaps ? b.complement : a.complement};
      held[i ^ kBits] = {swaps ? a.place : b.place, swaps ? a.complement : b.complement};
    }
  }

  // Bitonic, with three stages in registers at a time. Each merge starts by mirroring its second
  // half, so every exchange puts the better entry first, and those beyond the count need not exist.
  template <bool kIsBlock>
  __device__ void sort(const Team<kIsBlock>& team) const {
    const int bits = bit_width(count_ - 1);
#pragma unroll 1
    for (int merged = kStagesAtOnce; merged <= bits; ++merged) {
#pragma unroll 1
      for (int left = merged; left > 0; left -= kStagesAtOnce) {
        const int shift = max(left - kStagesAtOnce, 0);
        const int low_bits = (1 << shift) - 1;
#pragma unroll 1
        for (int set = team.rank(); set < 1 << (bits - kStagesAtOnce); set += team.size()) {
          const int first = (set & ~low_bits) << kStagesAtOnce | (set & low_bits);
          if (first >= count_) break;
          const auto index = [&, mirror = left == merged ? low_bits : 0](int i) {
            return (i < kHeld / 2 ? first : first ^ mirror) + (i << shift);
          };
          Entry<Key> held[kHeld];
#pragma unroll
          for (int i = 0; i < kHeld; ++i) {
            held[i] = {~Key{0}, ~Key{0}};
            if (index(i) < count_) held[i] = (*this)[index(i)];
          }
          if (merged == kStagesAtOnce) exchange<1>(held), exchange<3>(held), exchange<1>(held);
          if (left == merged) exchange<7>(held);
          if (left != merged && left >= 3) exchange<4>(held);
          if (left >= 2) exchange<2>(held);
          exchange<1>(held);
#pragma unroll
          for (int i = 0; i < kHeld; ++i) {
            if (index(i) < count_) (*this)[index(i)] = held[i];
          }
        }
        team.sync();
      }
    }
  }

  Entry<Key>* all_;
  int count_;
};

}  // namespace gpuops::cuda
