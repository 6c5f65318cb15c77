// The bodies of the CPU kernels that jax_gpuops/_kernels/generated.py declares.
#pragma once

#include <cstdint>

#include "ops/user/headers/cpu_lanes.h"
#include "ops/user/headers/map_tile.h"
// After the back end's header.
#include "ops/user/headers/buffers.h"
#include "ops/user/headers/totals.h"

#define GPUOPS_ENTRY(name, Parameter, ...)                                                         \
  extern "C" __attribute__((visibility("default"))) void name(const gpuops::user::Parameter& loop, \
                                                              int64_t begin, int64_t end) {        \
    __VA_ARGS__(loop, begin, end);                                                                 \
  }

namespace gpuops::user {

// The operands and results of `map`, whose handler lays each out as the tile has it.

template <int kIndex, class Stored>
struct TileConstant {
  static typename Constant<kIndex, Stored>::Lanes lanes(const MapTile& tile, int64_t) {
    return {Element<Stored>::load(*static_cast<const Stored*>(tile.data[kIndex]))};
  }
};

template <int kIndex, class Stored>
struct TileInput {
  static Converting<const Stored> lanes(const MapTile& tile, int64_t first) {
    return view_of(static_cast<const Stored*>(tile.data[kIndex]) + first);
  }
};

template <int kIndex, class Stored, bool kIsUpdated>
struct TileOutput {
  static Assignable<Stored, kIsUpdated> lanes(const MapTile& tile, int64_t first) {
    return {static_cast<Stored*>(tile.data[kIndex]) + first};
  }
};

// One with core dimensions comes as a pointer for each element.
template <int kIndex, class Stored>
struct TileCore {
  struct Lanes {
    void* const* cores;
    Stored* operator[](int lane) const { return static_cast<Stored*>(cores[lane]); }
  };
  static Lanes lanes(const MapTile& tile, int64_t first) {
    return {static_cast<void* const*>(tile.data[kIndex]) + first};
  }
};

template <class Body, int kLanes, class... Buffers>
void map(const MapTile& tile, int64_t begin, int64_t end) {
  for (int64_t first = begin; first < end; first += kLanes) {
    const int count = end - first < kLanes ? static_cast<int>(end - first) : kLanes;
    for (int i = 0; i < tile.streams; ++i) {
      prefetch(tile.next[i].first + first * tile.next[i].bytes, count * tile.next[i].bytes);
    }
    run_lanes<kLanes>(Body(tile), count, Buffers::lanes(tile, first)...);
  }
}

template <class Body, int kLanes, class... Buffers>
void reduce(const Loop& loop, int64_t begin, int64_t end) {
  [&](Buffers... buffers) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t part = loop.tiles.quotient(index);
      reduce_part<Body, kLanes>(loop, index - part * loop.tiles.value(), part, 0, buffers...);
    }
  }(Buffers()...);
}

}  // namespace gpuops::user
