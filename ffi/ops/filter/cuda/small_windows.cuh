// A thread reads the whole window of one output, and sorts it in registers. That suits any rank and
// any shape of array.
#pragma once

#include "ops/filter/cuda/tiles.cuh"
#include "ops/order/cuda/sort_registers.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

inline constexpr int kLargestSmallWindow = 32;

// Of each element of a window, from its first.
struct WindowOffsets {
  int64_t of[kLargestSmallWindow] = {};
};

template <class Key>
__device__ __noinline__ void read_near_edge(const RankFilter& op, Place place, Key* bits) {
  const TileReader reader(op, place);
#pragma unroll 1
  for (int row = 0; row < op.input.planes.rows.size; ++row) {
#pragma unroll 1
    for (int column = 0; column < op.input.planes.columns.size; ++column) {
      *bits++ = reader.anywhere<Key>(row, column);
    }
  }
}

template <class Key, int kSize>
__global__ void __launch_bounds__(kThreads)
    sort_windows(const __grid_constant__ RankFilter op, const __grid_constant__ WindowOffsets taps) {
  const Planes& planes = op.input.planes;
  const int64_t offset = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (offset >= planes.elements()) return;
  const Place place = planes.place_of(offset);
  Key keys[kSize];
  if (planes.rows.holds(place.row - planes.rows.before(), place.row + planes.rows.after()) &&
      planes.columns.holds(place.column - planes.columns.before(),
                           place.column + planes.columns.after())) {
    with_element_width<Key>(op, [&]<class Bits>(Bits) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) keys[i] = __ldg(op.input.own<Bits>() + offset + taps.of[i]);
    });
  } else {
    Key bits[kSize] = {};
    read_near_edge(op, place, bits);
#pragma unroll
    for (int i = 0; i < kSize; ++i) keys[i] = bits[i];
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) keys[i] = i < planes.area() ? op.codec.key(keys[i]) : ~Key{0};
  sort_registers(keys);
  // What pads the window sorts after NaN, or ties with it.
  int rank = op.rank;
  if (op.codec.type().is_float()) {
    int numbers = 0;
#pragma unroll
    for (const Key key : keys) numbers += key < static_cast<Key>(op.codec.last_key());
    rank = op.rank_beside(planes.area() - numbers);
  }
  Key chosen = 0;
#pragma unroll
  for (int i = 0; i < kSize; ++i) chosen |= i == rank ? keys[i] : 0;
  op.write(offset, chosen);
}

// Uses the first of the sizes that is large enough.
template <class Key, int kSize, int... kLarger>
void filter_small_windows(const RankFilter& op, CudaStream stream) {
  const Planes& planes = op.input.planes;
  if constexpr (sizeof...(kLarger) > 0) {
    if (planes.area() > kSize) return filter_small_windows<Key, kLarger...>(op, stream);
  }
  WindowOffsets taps;
  for (int i = 0; i < planes.area(); ++i) {
    taps.of[i] = (i / planes.columns.size - planes.rows.before()) * planes.rows.stride +
                 (i % planes.columns.size - planes.columns.before()) * planes.columns.stride;
  }
  launch(sort_windows<Key, kSize>, {ceil_div<int64_t>(planes.elements(), kThreads), kThreads},
         stream, op, taps);
}

}  // namespace gpuops::cuda
