// What a body gets of each operand and result, for the lanes of a pack.
//
// The back end's header comes first, and defines kUnroll and Staging. A kernel calls `fetch` on all
// its buffers for up to kUnroll packs, runs the body on their `lanes`, and calls `flush`.
#pragma once

#include <cstdint>

#include "numeric/portable.h"
#include "ops/user/headers/elements.h"
#include "ops/user/headers/loop.h"

namespace gpuops::user {

template <int kIndex, class Stored>
struct Buffer {
  GPUOPS_KERNEL static Stored* data(const Loop& loop) {
    return static_cast<Stored*>(loop.arguments.data[kIndex]);
  }
  template <class Pack>
  GPUOPS_KERNEL static Stored* address(const Loop& loop, const Pack& pack) {
    return data(loop) + pack.offsets[kIndex];
  }

  GPUOPS_KERNEL void start(const Loop&) {}
  template <class Pack>
  GPUOPS_KERNEL void fetch(const Loop&, const Pack&, int) {}
  template <class Pack>
  GPUOPS_KERNEL void flush(const Loop&, const Pack&, int64_t) {}
};

// An operand with one element for the whole loop.
template <int kIndex, class Stored>
struct Constant : Buffer<kIndex, Stored> {
  struct Lanes {
    ValueOf<Stored> value;
    GPUOPS_KERNEL ValueOf<Stored> operator[](int) const { return value; }
  } own;

  GPUOPS_KERNEL void start(const Loop& loop) {
    own.value = Element<Stored>::load(*this->data(loop));
  }
  GPUOPS_KERNEL Lanes lanes(int) const { return own; }
};

template <int kIndex, class Stored, int kLanes>
struct Input : Buffer<kIndex, Stored> {
  Staging<Stored, kLanes> staged[kUnroll];

  template <class Pack>
  GPUOPS_KERNEL void fetch(const Loop& loop, const Pack& pack, int slot) {
    staged[slot].read(this->address(loop, pack), loop.lane_strides[kIndex], pack.lanes);
  }
  GPUOPS_KERNEL Converting<const Stored> lanes(int slot) { return {staged[slot].contents()}; }
};

// An operand or a result with core dimensions. The body gets a pointer to them.
template <int kIndex, class Stored>
struct Core : Buffer<kIndex, Stored> {
  Rows<Stored*> own[kUnroll];

  template <class Pack>
  GPUOPS_KERNEL void fetch(const Loop& loop, const Pack& pack, int slot) {
    own[slot] = {this->address(loop, pack), loop.lane_strides[kIndex]};
  }
  GPUOPS_KERNEL Rows<Stored*> lanes(int slot) const { return own[slot]; }
};

// The body assigns to a variable that starts at zero, which then goes to `Sink::put`.
template <class Stored, class Sink>
struct Assignable {
  struct Variable {
    Stored* place;
    ValueOf<Stored> value{};

    GPUOPS_KERNEL operator ValueOf<Stored>&() { return value; }
    GPUOPS_KERNEL ~Variable() { Sink::put(*place, value); }
  };

  Stored* first;
  GPUOPS_KERNEL Variable operator[](int lane) const { return {first + lane}; }
};

// A reduction's result, with a running total for each lane. Monoid has `identity` and `combine`.
template <int kIndex, class Stored, int kLanes, class Monoid>
struct Total : Buffer<kIndex, Stored> {
  Stored totals[kLanes];

  GPUOPS_KERNEL static void put(Stored& total, ValueOf<Stored> value) {
    total = Element<Stored>::store(Monoid::combine(Element<Stored>::load(total), value));
  }
  GPUOPS_KERNEL static void merge(Stored& total, Stored other) {
    put(total, Element<Stored>::load(other));
  }

  GPUOPS_KERNEL void start(const Loop& loop) {
    for (int lane = 0; lane < lanes_in_use<kLanes>(loop); ++lane) {
      totals[lane] = Element<Stored>::store(Monoid::identity());
    }
  }
  GPUOPS_KERNEL Assignable<Stored, Total> lanes(int) { return {totals}; }

  template <class Pack>
  GPUOPS_KERNEL void flush(const Loop& loop, const Pack& pack, int64_t part) {
    if (loop.reduces_lanes) {
      GPUOPS_UNROLLED
      for (int half = kLanes / 2; half > 0; half /= 2) {
        for (int lane = 0; lane < half && lane + half < lanes_in_use<kLanes>(loop); ++lane) {
          merge(totals[lane], totals[lane + half]);
        }
      }
    }
    Stored* results = this->address(loop, pack) + part * loop.slices;
    GPUOPS_UNROLLED
    for (int lane = 0; lane < lanes_in_use<kLanes>(loop); ++lane) {
      if (lane > 0 && loop.reduces_lanes) break;
      if (merge_threads<Total>(loop, totals[lane]) && lane < pack.lanes) {
        results[lane * loop.lane_strides[kIndex]] = totals[lane];
      }
    }
  }
};

// Reduces one part of the slices in a kept pack, as one of `loop.reducers` threads.
template <class Body, int kLanes, class... Buffers>
GPUOPS_KERNEL void reduce_part(const Loop& loop, int64_t kept, int64_t part, int reducer,
                               Buffers&... buffers) {
  Pack<sizeof...(Buffers)> origin{kept < loop.kept.packs ? kLanes : 0};
  loop.kept.advance(kept, origin);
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
