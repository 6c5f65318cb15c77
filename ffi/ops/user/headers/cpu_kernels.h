// The bodies of the CPU kernels that jax_gpuops/_kernels/generated.py declares.
#pragma once

#include <cstdint>

#include "ops/user/headers/cpu_lanes.h"
// After the back end's header.
#include "ops/user/headers/buffers.h"

#define GPUOPS_ENTRY(name, Parameter, ...)                                                         \
  extern "C" __attribute__((visibility("default"))) void name(const gpuops::user::Parameter& loop, \
                                                              int64_t begin, int64_t end) {        \
    __VA_ARGS__(loop, begin, end);                                                                 \
  }

namespace gpuops::user {

template <class Body, int kLanes, class... Buffers>
void map(const Loop& loop, int64_t begin, int64_t end) {
  [&](Buffers... buffers) {
    (buffers.start(loop), ...);
    for (int64_t index = begin; index < end; ++index) {
      Pack<sizeof...(Buffers)> pack{kLanes};
      loop.kept.advance(index, pack);
      (buffers.fetch(loop, pack, 0), ...);
      run_lanes<kLanes>(Body(loop.arguments), pack.lanes, buffers.lanes(0)...);
      (buffers.flush(loop, pack, 0), ...);
    }
  }(Buffers()...);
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
