// The medians of short lines and small squares, in any layout. Neighbouring threads take
// neighbouring elements of the flat array, whichever volume they lie in, and the cache is their
// tile.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ops/filter/cuda/network_medians.cuh"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/load_keys.cuh"

namespace gpuops::cuda {

// A thread has a few outputs along one of the window's axes, and so one *band* of it.
struct Bands {
  static constexpr int kOutputs = 4;
  // No band reaches further beyond an edge.
  static constexpr int kReach = 10;

  struct Axis {
    NarrowDivisor length;
    NarrowDivisor stride;
    int before;
    // What the indices before the axis fold to, and then those after it.
    int edges[2 * kReach];

    explicit Axis(const WindowAxis& own)
        : length(own.length), stride(own.stride), before(own.before) {
      for (int i = -kReach; i < kReach; ++i)
        edges[kReach + i] = fold(i < 0 ? i : length.value() + i, length.value(), own.mode);
    }

    // The offsets of so many elements from the start of a window, less that of its output,
    // `origin`. Returns a bit for each that is the fill value.
    template <int kCount>
    __device__ uint32_t locate(int origin, int (&offsets)[kCount]) const {
      static_assert(kCount <= kReach);
      const int first = origin - before;
      int indices[kCount];
      uint32_t beyond = 0;
#pragma unroll
      for (int i = 0; i < kCount; ++i) indices[i] = first + i;
      if (first < 0 || first > length.value() - kCount) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          int own = indices[i];
          if (own < 0 || own >= length.value())
            own = edges[kReach + (own < 0 ? own : own - length.value())];
          beyond |= uint32_t{own == kBeyond} << i;
          indices[i] = max(own, 0);
        }
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) offsets[i] = (indices[i] - origin) * stride.value();
      return beyond;
    }
  };

  Axis along;
  Axis across;
  NarrowDivisor per_line;
  // Offsets have 32 bits, so a launch takes only so many of the outermost slices.
  int64_t first_element = 0;
  int threads = 0;

  Bands(const WindowAxis& along, const WindowAxis& across)
      : along(along), across(across), per_line(ceil_div<int>(along.length, kOutputs)) {}
};

template <int kHeight, int kWidth>
__global__ void __launch_bounds__(kThreads)
    direct_medians(const __grid_constant__ RankFilter op, const __grid_constant__ Bands bands) {
  constexpr int kRows = kHeight + Bands::kOutputs - 1;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  if (thread >= bands.threads) return;
  int line = thread;
  const int stride = bands.along.stride.value();
  const int within = bands.along.stride.peel(line);
  const int top = bands.per_line.peel(line) * Bands::kOutputs;
  const int offset = (line * bands.along.length.value() + top) * stride + within;

  int rows[kRows];
  int columns[kWidth] = {};
  const uint32_t rows_beyond = bands.along.locate(top, rows);
  uint32_t columns_beyond = 0;
  if constexpr (kWidth > 1) {
    const int column = bands.across.length.remainder(bands.across.stride.quotient(offset));
    columns_beyond = bands.across.locate(column, columns);
  }
  uint32_t keys[kRows * kWidth];
  with_width_for<uint32_t>(op.codec.type(), [&]<class Bits>(Bits) {
    const Bits* elements = op.input.own<Bits>() + bands.first_element;
#pragma unroll
    for (int i = 0; i < kRows * kWidth; ++i)
      keys[i] = __ldg(elements + opaque<uint32_t>(offset + rows[i / kWidth] + columns[i % kWidth]));
  });
  if ((rows_beyond | columns_beyond) != 0) {
    const auto fill = static_cast<uint32_t>(op.input.fill.number(0).bits);
#pragma unroll
    for (int i = 0; i < kRows * kWidth; ++i) {
      if ((rows_beyond >> i / kWidth | columns_beyond >> i % kWidth) & 1) keys[i] = fill;
    }
  }
  convert_to_keys(op.codec, keys);
  using Network = MedianNetwork<kHeight, kWidth, Bands::kOutputs>;
  const auto key_at = [&](int row, int column) { return keys[row * kWidth + column]; };
  const uint32_t with_nan =
      op.codec.type().is_float() ? Network::template find_nans<true>(op, key_at) : 0;
  uint32_t outputs[Bands::kOutputs];
  Network::run(key_at, outputs);
  if (with_nan != 0) Network::set_nans(op, with_nan, outputs);
  write_column(op, outputs, bands.along.length.value() - top, bands.first_element + offset, stride);
}

// Returns whether there is a network for this call: a line or a square, of one of these sides.
template <int... kSides>
bool filter_direct_medians(const RankFilter& op, CudaStream stream) {
  const Volumes& volumes = op.input.volumes;
  WindowAxis along = volumes.rows();
  WindowAxis across = volumes.columns();
  // The last band of a short axis is mostly empty.
  const auto waste = [](const WindowAxis& own) {
    return 1.0 * round_up<int64_t>(own.length, Bands::kOutputs) / own.length;
  };
  if (along.size == 1 || (across.size > 1 && waste(along) > 1.25 * waste(across)))
    std::swap(along, across);
  if (across.size == 1) across = along;
  const int64_t slice = std::max(along.length * along.stride, across.length * across.stride);
  if (volumes.layers().size > 1 || along.is_split() || across.is_split() || slice > INT32_MAX / 2 ||
      !op.input.fill.indexer.is_constant())
    return false;

  const auto run =
      [&]<int kHeight, int kWidth>(MedianNetwork<kHeight, kWidth, Bands::kOutputs> network) {
        if (along.size != kHeight || !network.suits(op)) return false;
        Bands bands(along, across);
        const int64_t most = INT32_MAX / 2 / slice * slice;
        for (; bands.first_element < volumes.elements(); bands.first_element += most) {
          const int64_t elements = std::min(volumes.elements() - bands.first_element, most);
          bands.threads = static_cast<int>(elements / along.length * bands.per_line.value());
          launch(direct_medians<kHeight, kWidth>, {ceil_div(bands.threads, kThreads), kThreads},
                 stream, op, bands);
        }
        return true;
      };
  return ((run(MedianNetwork<kSides, 1, Bands::kOutputs>()) ||
           run(MedianNetwork<kSides, kSides, Bands::kOutputs>())) ||
          ...);
}

}  // namespace gpuops::cuda
