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
  static constexpr int kArrays = 1;
  static constexpr bool kIsUpdated = false;

  GPUOPS_KERNEL static Stored* data(const Loop& loop) {
    return static_cast<Stored*>(loop.arguments.data[kIndex]);
  }
  GPUOPS_KERNEL static const Stored* end(const Loop& loop) {
    return data(loop) + loop.sizes[kIndex];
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
    staged[slot].read(this->address(loop, pack), loop.lane_strides[kIndex], pack.lanes,
                      this->end(loop));
  }
  GPUOPS_KERNEL Converting<const Stored> lanes(int slot) { return {{staged[slot].contents()}}; }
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

// The body assigns to a variable, which starts at zero unless it stands for an inout operand.
template <class Stored, bool kIsUpdated>
struct Assignable {
  struct Variable {
    Stored* place;
    ValueOf<Stored> value = kIsUpdated ? Element<Stored>::load(*place) : ValueOf<Stored>{};

    GPUOPS_KERNEL operator ValueOf<Stored>&() { return value; }
    GPUOPS_KERNEL ~Variable() { *place = Element<Stored>::store(value); }
  };

  Stored* first;
  GPUOPS_KERNEL Variable operator[](int lane) const { return {first + lane}; }
};

}  // namespace gpuops::user
