// A block has a square of the points, so that a smooth warp touches a compact patch of the image.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/resample/points.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The points as a matrix. One with short or few rows is taken as a flat list instead.
struct Squares {
  static constexpr int kSide = 32;
  static constexpr int kPointsPerThread = 4;
  static constexpr int kThreads = kSide * kSide / kPointsPerThread;

  int64_t pitch;
  Divisor across;
  int64_t count;

  explicit Squares(const Points& points)
      : pitch(points.row_length >= 4 * kSide && points.count >= kSide * points.row_length
                  ? points.row_length
                  : kSide),
        across(ceil_div<int64_t>(pitch, kSide)),
        count(across.value() * ceil_div(points.count, pitch * kSide)) {}
};

// A thread's points. Their coordinates are all loaded at once, and then used from the front.
template <class Real, int kRank>
class ThreadPoints {
 public:
  static constexpr int kCount = Squares::kPointsPerThread;

  Real coordinates[kCount][kRank];

  __device__ ThreadPoints(const Points& points, const Squares& squares)
      : step_(Squares::kSide / kCount * squares.pitch), end_(points.count) {
    // A warp covers two rows of this many, which touches fewer of the image's rows than one long row.
    constexpr int kColumns = 16;
    constexpr int kWarpsAcross = Squares::kSide / kColumns;
    const int warp = threadIdx.x / kWarp;
    const int64_t column = squares.across.remainder(blockIdx.x) * Squares::kSide +
                           warp % kWarpsAcross * kColumns + lane_index() % kColumns;
    const int64_t row = squares.across.quotient(blockIdx.x) * Squares::kSide +
                        warp / kWarpsAcross * (kWarp / kColumns) + lane_index() / kColumns;
    first_ = column < squares.pitch ? row * squares.pitch + column : end_;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      const Operand& own = points.coordinates[axis];
      if (points.holds_reals<Real>(axis) && own.indexer.is_identity()) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) coordinates[i][axis] = __ldg(own.elements<Real>() + safe(i));
      } else {
#pragma unroll
        for (int i = 0; i < kCount; ++i) coordinates[i][axis] = load(points, axis, safe(i));
      }
    }
  }

  __device__ int64_t index(int i) const { return first_ + i * step_; }
  __device__ bool exists(int i) const { return index(i) < end_; }
  // An index that can be loaded.
  __device__ int64_t safe(int i) const { return std::min(index(i), end_ - 1); }

  __device__ void drop_first() {
    first_ += step_;
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
#pragma unroll
      for (int axis = 0; axis < kRank; ++axis) coordinates[i - 1][axis] = coordinates[i][axis];
    }
  }

 private:
  __device__ __noinline__ static Real load(const Points& points, int axis, int64_t index) {
    return points.holds_reals<Real>(axis) ? points.coordinates[axis].at<Real>(index)
                                          : points.converted<Real>(axis, index);
  }

  int64_t first_;
  int64_t step_;
  int64_t end_;
};

}  // namespace gpuops::cuda
