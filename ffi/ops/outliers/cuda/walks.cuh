#pragma once

#include <cstdint>

#include "ops/outliers/cuda/elements.cuh"
#include "ops/outliers/cuda/strips.cuh"
#include "ops/outliers/cuda/tiles.cuh"

namespace gpuops::cuda {

// Calls `use(walk)` with the fastest walk over spans of at most `most_tiles`.
template <class Bits, class Use>
void with_span_walk(const Predicate& predicate, int64_t most_tiles, Use use) {
  const int64_t tiles = batches_per_block(predicate.size / Span<Bits>::kTile, most_tiles);
  if (Elements<Bits>::suits(predicate)) return use(Elements<Bits>(tiles));
  use(Tiles<Bits>(predicate, tiles));
}

template <class Walk>
LaunchShape span_launch_shape(const Walk& walk, int64_t size) {
  return {ceil_div<int64_t>(size, walk.span_length()), kThreads, walk.shared_bytes()};
}

// Calls `use(walk, shape)` with the fastest walk of all, for a kernel that calls walk_block.
template <class Bits, class Use>
void with_walk(const Predicate& predicate, Repetition repetition, int64_t most_tiles, Use use) {
  if (Strips<Bits>::suits(repetition, predicate.run.value())) {
    const Strips<Bits> strips(predicate.size, repetition);
    return use(strips, strips.launch_shape());
  }
  with_span_walk<Bits>(predicate, most_tiles, [&](const auto& walk) {
    use(walk, span_launch_shape(walk, predicate.size));
  });
}

template <class Bits, template <class> class Walk, class Visit>
__device__ void walk_block(const Walk<Bits>& walk, const Predicate& predicate, Visit visit) {
  walk.walk(predicate, Span<Bits>::of_block(walk.span_length(), predicate.size), visit);
}

template <class Bits, class Visit>
__device__ void walk_block(const Strips<Bits>& strips, const Predicate& predicate, Visit visit) {
  strips.walk(predicate, strips.strip_of_block(), visit);
}

}  // namespace gpuops::cuda
