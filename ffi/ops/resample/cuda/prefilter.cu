// Lines are cut into segments. A block has 32 of them in shared memory, one for each lane, and each
// warp filters a stretch of all 32.
#include "ops/resample/prefilter.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kWarps = kThreads / kWarp;

template <class Real>
struct Segment {
  static constexpr int kReach = Prefilter::kReach<Real>;
  static constexpr int kStretch = 64 / sizeof(Real);
  static constexpr int kOutputs = kWarps * kStretch;
  static constexpr int kInputs = kOutputs + 2 * kReach;

  // Of the first input and the first output.
  int64_t input;
  int64_t output;
  // The inputs that lie within the line.
  int begin;
  int end;
  int outputs;
};

// Calls `body(i, segment, position)` on this thread's share of kLength elements of each segment.
// Neighbouring lanes get elements that are neighbours in the array.
template <int kLength, bool kAlongLines, class Body>
__device__ __forceinline__ void for_each_element(Body body) {
  constexpr int kPerLine = kLength / kWarp;
  const int warp = threadIdx.x / kWarp;
#pragma unroll
  for (int i = 0; i < kLength / kWarps; ++i) {
    if constexpr (kAlongLines) {
      body(i, warp + i / kPerLine * kWarps, lane_index() + i % kPerLine * kWarp);
    } else {
      body(i, lane_index(), warp + i * kWarps);
    }
  }
}

template <class Real, bool kAlongLines>
__global__ void __launch_bounds__(kThreads)
    prefilter(const __grid_constant__ Prefilter op, Divisor segments_per_line) {
  using Own = Segment<Real>;
  __shared__ Own segments[kWarp];
  __shared__ Real tile[kWarp][Own::kInputs + 1];
  const int64_t stride = kAlongLines ? 1 : op.inner.value();
  const int warp = threadIdx.x / kWarp;

  int64_t index = int64_t{blockIdx.x} * kWarp + lane_index();
  const bool exists = index < op.line_count * segments_per_line.value();
  const int64_t inner_index = op.inner.peel(index);
  const int first_output = static_cast<int>(segments_per_line.peel(index)) * Own::kOutputs;
  const int first = first_output - Own::kReach;
  const int64_t line = op.line(index, inner_index);
  const Own own{line + first * stride, line + first_output * stride, max(-first, 0),
                exists ? min(op.length - first, Own::kInputs) : 0,
                exists ? min(op.length - first_output, Own::kOutputs) : 0};
  if (warp == 0) segments[lane_index()] = own;
  __syncthreads();

  with_pixel_format<Real>(op.type, [&]<class Bits>(Format<Bits> format) {
    Bits bits[Own::kInputs / kWarps];
    for_each_element<Own::kInputs, kAlongLines>([&](int i, int segment, int position) {
      const Own& from = kAlongLines ? segments[segment] : own;
      const Bits* pixel = static_cast<const Bits*>(op.pixels) + from.input + position * stride;
      bits[i] = position >= from.begin && position < from.end ? __ldg(pixel) : 0;
    });
    for_each_element<Own::kInputs, kAlongLines>([&](int i, int segment, int position) {
      tile[segment][position] = pixel_value<Real>(format, bits[i]);
    });
  });
  __syncthreads();
  if (exists) {
#pragma unroll 1
    for (int i = warp; i < own.begin; i += kWarps) {
      tile[lane_index()][i] = op.input_at<Real>(line, first + i);
    }
#pragma unroll 1
    for (int i = own.end + warp; i < own.outputs + 2 * Own::kReach; i += kWarps) {
      tile[lane_index()][i] = op.input_at<Real>(line, first + i);
    }
  }
  __syncthreads();

  Real* stretch = tile[lane_index()] + warp * Own::kStretch;
  Real outputs[Own::kStretch] = {};
  if (warp * Own::kStretch < own.outputs) {
#pragma unroll
    for (int i = 0; i < Own::kStretch; ++i) {
      outputs[i] = Prefilter::convolve<Real>(
          [&](int distance) { return stretch[Own::kReach + i + distance]; });
    }
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < Own::kStretch; ++i) stretch[i] = outputs[i];
  __syncthreads();
  for_each_element<Own::kOutputs, kAlongLines>([&](int, int segment, int position) {
    const Own& to = kAlongLines ? segments[segment] : own;
    if (position < to.outputs) {
      static_cast<Real*>(op.result)[to.output + position * stride] = tile[segment][position];
    }
  });
}

template <class Real>
void launch_prefilter(const Prefilter& op, CudaStream stream) {
  const Divisor per_line(ceil_div(op.length, Segment<Real>::kOutputs));
  launch(op.inner.value() == 1 ? prefilter<Real, true> : prefilter<Real, false>,
         {ceil_div<int64_t>(op.line_count * per_line.value(), kWarp), kThreads}, stream, op,
         per_line);
}

}  // namespace
}  // namespace cuda

void Prefilter::run(CudaStream stream) const {
  if (result_type == kFloat64) return cuda::launch_prefilter<double>(*this, stream);
  cuda::launch_prefilter<float>(*this, stream);
}

}  // namespace gpuops
