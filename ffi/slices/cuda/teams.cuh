// A block takes some neighbouring slices, and a *team* of its threads shares each.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "numeric/divisor.h"
#include "runtime/cuda/launch.cuh"
#include "slices/cuda/load_keys.cuh"
#include "slices/cuda/pack.cuh"
#include "slices/slices.h"

namespace gpuops::cuda {

// A thread of a team. It reads every size()-th element of the slice, from its rank on.
struct Member {
  int team;
  int rank;
};

// How a block's threads form teams, so that neighbouring threads read neighbouring elements: along
// a slice, or across interleaved ones.
class Teams {
 public:
  static constexpr int kUsualBlock = 256;

  // Each thread has up to `most` elements. A block should have about `threads`, and no more than
  // `most_teams`. The slices must have small offsets.
  Teams(const Slices& slices, int most, int threads, int most_teams)
      : size_(std::max(ceil_div(static_cast<int>(slices.length), most), 1)),
        go_across_(slices.are_interleaved() && slices.step() >= kFewestAcross),
        are_linear_(slices.are_linear()),
        last_bits_(slices.codec.last_bits()) {
    // As many as fill a sector.
    const int wanted = go_across_ ? std::min<int64_t>(32 / slices.x.type.bytes, slices.step()) : 1;
    const int64_t fitting = std::min(kLargestBlock / size(), most_teams);
    int count = static_cast<int>(
        std::min<int64_t>({std::max(threads / size(), wanted), fitting, slices.count}));
    if (count > wanted && size() > 1) count -= count % wanted;
    count_ = NarrowDivisor(count);
  }

  // For slices of any length: a block of so many threads takes `count` neighbouring ones.
  static Teams of_strip(const Slices& slices, int threads, int count) {
    Teams teams(slices, INT32_MAX / 2, 1, 1);
    teams.go_across_ = count > 1;
    teams.count_ = NarrowDivisor(count);
    teams.size_ = NarrowDivisor(threads / count);
    return teams;
  }

  GPUOPS_HOST_DEVICE int size() const { return size_.value(); }
  GPUOPS_HOST_DEVICE int count() const { return count_.value(); }
  // Those beyond the teams' only wait at the barriers.
  int threads() const { return round_up(size() * count(), kWarp); }

  // In the order in which they read. The team of a spare thread is count().
  __device__ Member reader(int thread) const {
    if (!go_across_) return by_team(thread);
    const Member own = by_rank(thread);
    return {own.rank < size() ? own.team : count(), own.rank};
  }
  __device__ Member by_team(int index) const {
    const int team = size_.quotient(index);
    return {min(team, count()), index - team * size()};
  }
  __device__ Member by_rank(int index) const {
    const int rank = count_.quotient(index);
    return {index - rank * count(), rank};
  }

  __device__ int thread_of(Member own) const {
    return go_across_ ? own.rank * count() + own.team : own.team * size() + own.rank;
  }
  // How many of a slice's elements a member has.
  __device__ int share(int length, int rank) const {
    return size_.quotient(length - rank + size() - 1);
  }

  // Shared memory with a place for each of a member's keys, `pitch` apart.
  template <class Key>
  struct Room {
    Key* bits;
    int pitch;
    int included;
  };

  // The first step of reading. Unless the slice is linear, it leaves the elements in the room, so
  // that the code for their offsets is not unrolled for all of them.
  template <class Key>
  __device__ Room<Key> fetch(const Slice& slice, int rank, Key* bits, int pitch) const {
    constexpr int kAtOnce = 64 / sizeof(Key);
    Room<Key> room{bits, pitch, 0};
    if (are_linear_) return room;
    const int count = share(static_cast<int>(slice.all->length), rank);
#pragma unroll 1
    for (int first = 0; first < count; first += kAtOnce) {
      Key own[kAtOnce];
      room.included += __popc(
          read_bits<false>(slice, rank + first * size(), size(), min(count - first, kAtOnce), own));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i < count) bits[(first + i) * pitch] = own[i];
      }
    }
    return room;
  }

  // Reads a member's keys, and returns how many the slice includes. The others sort last.
  template <class Key, int kCount>
  __device__ int read(const Slice& slice, int rank, Room<Key> room, Key (&keys)[kCount]) const {
    const int count = share(static_cast<int>(slice.all->length), rank);
    int included = count;
    if (are_linear_) {
      const auto lanes = read_bits<true>(slice, rank, size(), count, keys);
      if (slice.all->where.exists) included = sizeof(lanes) == 8 ? __popcll(lanes) : __popc(lanes);
    } else {
      included = room.included;
#pragma unroll
      for (int i = 0; i < kCount; ++i) keys[i] = i < count ? room.bits[i * room.pitch] : last_bits_;
    }
    convert_to_keys(slice.all->codec, keys);
    return included;
  }

  // Likewise for up to `count` keys that lie a stride apart in a linear slice.
  template <class Key, int kCount>
  __device__ int read_linear(const Slice& slice, int first, int stride, int count,
                             Key (&keys)[kCount]) const {
    const int included = __popc(read_bits<true>(slice, first, stride, min(count, kCount), keys));
    convert_to_keys(slice.all->codec, keys);
    return included;
  }

  // Asks for a slice that one thread will read.
  __device__ void prefetch(const Slice& slice) const {
    const SlicedOperand& x = slice.all->x;
    const std::byte* next = static_cast<const std::byte*>(x.data) + slice.x_start * x.type.bytes;
    const int lines = are_linear_ && go_across_ ? static_cast<int>(slice.all->length) : 1;
#pragma unroll 1
    for (int i = 0; i < lines; ++i, next += x.element.step() * x.type.bytes) cuda::prefetch(next);
  }

 private:
  // With fewer interleaved slices, going along one uses as much of a sector.
  static constexpr int kFewestAcross = 4;

  // Calls `visit(i, address)` for the elements that lie a stride apart from `first` on.
  template <bool kIsLinear, int kCount, class T, class Visit>
  __device__ static void each_element(const Indexer& element, T* start, int first, int stride,
                                      Visit visit) {
    if constexpr (kIsLinear) {
      const int64_t step = opaque(stride * element.step());
      start += first * element.step();
#pragma unroll
      for (int i = 0; i < kCount; ++i, start += step) visit(i, start);
    } else {
      uint32_t offsets[kCount];
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        offsets[i] = (first + i * stride) * static_cast<uint32_t>(element.step());
      element.add_terms<uint32_t>(first, stride, offsets);
#pragma unroll
      for (int i = 0; i < kCount; ++i) visit(i, start + offsets[i]);
    }
  }

  // Returns a bit for each of the first `count` that the slice includes.
  template <bool kIsLinear, class Key, int kCount>
  __device__ auto read_bits(const Slice& slice, int first, int stride, int count,
                            Key (&bits)[kCount]) const {
    using Lanes = std::conditional_t<(kCount > 32), uint64_t, uint32_t>;
    const Slices& all = *slice.all;
    Lanes included = count <= 0 ? 0 : ~Lanes{0} >> max(8 * int{sizeof(Lanes)} - count, 0);
    const auto* flags = static_cast<const uint8_t*>(all.where.data) + slice.where_start;
    // One flag for the whole slice need not arrive before the elements are asked for.
    const bool has_one_flag = all.where.exists && all.where.element.is_constant();
    const uint8_t only = has_one_flag && count > 0 ? __ldg(flags) : 1;
    if (all.where.exists && !has_one_flag) {
      each_element<kIsLinear, kCount>(
          all.where.element, flags, first, stride,
          [&](int i, const uint8_t* flag) { bits[i] = included >> i & 1 ? __ldg(flag) : 0; });
      included = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) included += static_cast<Lanes>(bits[i]) << i;
    }
    with_width_for<Key>(all.x.type, [&]<class Bits>(Bits) {
      const auto* elements = static_cast<const Bits*>(all.x.data) + slice.x_start;
      if (kIsLinear && count >= kCount && !all.where.exists) {
        return each_element<true, kCount>(all.x.element, elements, first, stride,
                                          [&](int i, const Bits* own) { bits[i] = __ldg(own); });
      }
      each_element<kIsLinear, kCount>(all.x.element, elements, first, stride,
                                      [&, lanes = opaque(included)](int i, const Bits* own) {
                                        bits[i] = lanes >> i & 1 ? __ldg(own)
                                                                 : static_cast<Key>(last_bits_);
                                      });
    });
    if (!has_one_flag) return included;
#pragma unroll
    for (Key& own : bits) own = only ? own : static_cast<Key>(last_bits_);
    return only ? included : Lanes{0};
  }

  NarrowDivisor size_;
  NarrowDivisor count_;
  bool go_across_;
  bool are_linear_;
  uint64_t last_bits_;
};

// The `count` slices that a block takes, from `first` on, and this thread's place in their teams.
struct TeamBlock {
  const int64_t first;
  const int count;
  const Member member;

  __device__ TeamBlock(const Slices& slices, const Teams& teams, unsigned index)
      : first(int64_t{index} * teams.count()),
        count(static_cast<int>(min(slices.count - first, int64_t{teams.count()}))),
        member(teams.reader(threadIdx.x)) {}
};

}  // namespace gpuops::cuda
