// The loop of a reduction. Its results combine as one *state*, a struct with a member for each.
//
// The back end's header comes first.
#pragma once

#include <cstdint>

#include "numeric/portable.h"
#include "ops/user/headers/buffers.h"
#include "ops/user/headers/combine.h"

namespace gpuops::user {

// A state's member, which may be an array of any rank.
template <class Value, class Member>
GPUOPS_KERNEL Value* elements(Member& member) {
  return reinterpret_cast<Value*>(&member);
}

template <class Value, class Member>
GPUOPS_KERNEL void fill(Member& member, Value value) {
  for (int i = 0; i < sizeof(Member) / sizeof(Value); ++i) elements<Value>(member)[i] = value;
}

template <class Value, class Combine>
GPUOPS_KERNEL void fold(Value& a, const Value& b, Combine combine) {
  a = combine(a, b);
}

template <class Part, int kCount, class Combine>
GPUOPS_KERNEL void fold(Part (&a)[kCount], const Part (&b)[kCount], Combine combine) {
  for (int i = 0; i < kCount; ++i) fold(a[i], b[i], combine);
}

// One result of kSize elements, with a running total for each lane. Lanes are innermost, so that a
// CPU can vectorize across them.
template <int kIndex, class Stored, int kLanes, int kSize, auto kMember>
struct Total {
  using Value = ValueOf<Stored>;
  Stored totals[kSize > 0 ? kSize : 1][kLanes];

  template <class State>
  GPUOPS_KERNEL void get(int lane, State& state) const {
    GPUOPS_UNROLLED
    for (int i = 0; i < kSize; ++i) {
      elements<Value>(state.*kMember)[i] = Element<Stored>::load(totals[i][lane]);
    }
  }

  template <class State>
  GPUOPS_KERNEL void set(int lane, State& state) {
    GPUOPS_UNROLLED
    for (int i = 0; i < kSize; ++i) {
      totals[i][lane] = Element<Stored>::store(elements<Value>(state.*kMember)[i]);
    }
  }

  template <class Pack>
  GPUOPS_KERNEL void write(const Loop& loop, const Pack& pack, int64_t part, int lanes) const {
    Stored* result = Buffer<kIndex, Stored>::address(loop, pack) + part * loop.slices * kSize;
    GPUOPS_UNROLLED
    for (int i = 0; i < kSize; ++i)
      write_lanes(totals[i], lanes, result + i, loop.lane_strides[kIndex]);
  }
};

// Stands for all results among a kernel's buffers. Monoid is from jax_gpuops/_kernels/monoids.py.
template <class Monoid, int kLanes, class... Each>
struct Totals : Each... {
  using State = typename Monoid::GpuopsTotal;
  static constexpr int kArrays = sizeof...(Each);

  // The body assigns to a state that starts at zero, which is then merged.
  struct Part {
    Totals* totals;
    int lane;
    State state{};

    GPUOPS_KERNEL operator State&() { return state; }
    GPUOPS_KERNEL ~Part() { totals->merge(lane, state); }
  };
  struct Lanes {
    Totals* totals;
    GPUOPS_KERNEL Part operator[](int lane) const { return {totals, lane}; }
  };

  GPUOPS_KERNEL State state_of(int lane) const {
    State state{};
    (Each::get(lane, state), ...);
    return state;
  }

  GPUOPS_KERNEL void merge(int lane, const State& other) {
    State state = state_of(lane);
    Monoid::gpuops_merge(state, other);
    (Each::set(lane, state), ...);
  }

  GPUOPS_KERNEL void start(const Loop& loop) {
    State identity;
    Monoid::gpuops_reset(identity);
    for (int lane = 0; lane < lanes_in_use<kLanes>(loop); ++lane) (Each::set(lane, identity), ...);
  }
  template <class Pack>
  GPUOPS_KERNEL void fetch(const Loop&, const Pack&, int) {}
  GPUOPS_KERNEL Lanes lanes(int) { return {this}; }

  template <class Pack>
  GPUOPS_KERNEL void flush(const Loop& loop, const Pack& pack, int64_t part) {
    if (loop.reduces_lanes) {
      GPUOPS_UNROLLED
      for (int half = kLanes / 2; half > 0; half /= 2) {
        const int beyond = lanes_in_use<kLanes>(loop) - half;
        const int pairs = beyond < half ? beyond : half;
        for (int lane = 0; lane < pairs; ++lane) merge(lane, state_of(lane + half));
      }
    }
    bool has_results = true;
    GPUOPS_UNROLLED
    for (int lane = 0; lane < lanes_in_use<kLanes>(loop); ++lane) {
      if (lane > 0 && loop.reduces_lanes) break;
      has_results = merge_threads(loop, *this, lane);
    }
    const int lanes = loop.reduces_lanes && pack.lanes > 0 ? 1 : pack.lanes;
    if (has_results) (Each::write(loop, pack, part, lanes), ...);
  }
};

// Reduces one part of the slices in a kept pack, as one of `loop.reducers` threads.
template <class Body, int kLanes, class... Buffers>
GPUOPS_KERNEL void reduce_part(const Loop& loop, int64_t kept, int64_t part, int reducer,
                               Buffers&... buffers) {
  Pack<(Buffers::kArrays + ...)> origin{kept < loop.kept.packs ? kLanes : 0};
  loop.kept.advance(kept, origin, loop.interleaving_bits);
  (buffers.start(loop), ...);
  const Body body(loop.arguments);
  const int64_t begin = part * loop.part_packs;
  const int64_t end =
      begin + loop.part_packs < loop.reduced.packs ? begin + loop.part_packs : loop.reduced.packs;
  GPUOPS_ROLLED
  for (int64_t index = begin + reducer; index < end;) {
    int lanes[kUnroll];
    GPUOPS_UNROLLED
    for (int slot = 0; slot < kUnroll; ++slot, index += loop.reducers) {
      auto pack = origin;
      loop.reduced.advance(index, pack);
      lanes[slot] = pack.lanes = index < end ? pack.lanes : 0;
      (buffers.fetch(loop, pack, slot), ...);
    }
    GPUOPS_UNROLLED
    for (int slot = 0; slot < kUnroll; ++slot) {
      with_count<kLanes>(
          lanes[slot], [&](int count) { run_lanes<kLanes>(body, count, buffers.lanes(slot)...); });
    }
  }
  (buffers.flush(loop, origin, part), ...);
}

}  // namespace gpuops::user
