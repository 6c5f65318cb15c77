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

  int pitch;
  NarrowDivisor across;
  int64_t count;

  explicit Squares(const Points& points)
      : pitch(points.row_length >= 4 * kSide && points.count >= kSide * points.row_length &&
                      points.row_length <= INT32_MAX / (2 * kSide)
                  ? static_cast<int>(points.row_length)
                  : kSide),
        across(ceil_div(pitch, kSide)),
        count(across.value() * ceil_div<int64_t>(points.count, pitch * kSide)) {}
};

// A thread's points. Their coordinates are all loaded at once, and then used from the front.
// A warp covers two short rows, which touch fewer of the image's rows than one long one.
template <class Real>
class ThreadPoints {
 public:
  static constexpr int kMost = Squares::kPointsPerThread;

  Point<Real> coordinates[kMost] = {};

  __device__ ThreadPoints(const Points& points, const Squares& squares)
      : step_(Squares::kSide / kMost * squares.pitch) {
    constexpr int kColumns = 16;
    constexpr int kWarpsAcross = Squares::kSide / kColumns;
    const int warp = threadIdx.x / kWarp;
    const int column = squares.across.remainder(blockIdx.x) * Squares::kSide +
                       warp % kWarpsAcross * kColumns + lane_index() % kColumns;
    const int row = warp / kWarpsAcross * (kWarp / kColumns) + lane_index() / kColumns;
    first_ = int64_t{squares.across.quotient(blockIdx.x)} * (Squares::kSide * squares.pitch) +
             (row * squares.pitch + column);
    left_ = column < squares.pitch ? std::min<int64_t>(points.count - first_, kMost * step_) : 0;
#pragma unroll
    for (int axis = 0; axis < kMostImageAxes; ++axis) {
      if (axis == points.how.rank) break;
      load(points.coordinates[axis], points.holds_reals<Real>(axis),
           [&](int i) -> Real& { return coordinates[i][axis]; });
    }
  }

  __device__ int64_t index(int i) const { return first_ + i * step_; }
  __device__ bool exists(int i) const { return i * step_ < left_; }

  // Reads each point's element into `to(i)`.
  template <class To>
  __device__ void load(const Operand& operand, bool holds_reals, To to) const {
    if (holds_reals && operand.indexer.is_identity()) {
      const Real* first = operand.elements<Real>() + first_;
#pragma unroll
      for (int i = 0; i < kMost; ++i) {
        if (exists(i)) to(i) = __ldg(first + i * step_);
      }
      return;
    }
    int64_t own[kMost];
    offsets(operand, own);
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      if (exists(i) && holds_reals) to(i) = __ldg(operand.elements<Real>() + own[i]);
    }
#pragma unroll
    for (int i = 0; i < kMost && !holds_reals; ++i) {
      if (exists(i)) to(i) = Points::converted<Real>(operand.data, operand.type, own[i]);
    }
  }

  // Of the first points' elements.
  template <int kCount>
  __device__ void offsets(const Operand& operand, int64_t (&of_points)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) of_points[i] = index(i) * operand.indexer.step();
    operand.indexer.add_terms(first_, step_, of_points);
  }

  __device__ void drop_first() {
    first_ += step_;
    left_ -= step_;
#pragma unroll
    for (int i = 1; i < kMost; ++i) {
#pragma unroll
      for (int axis = 0; axis < kMostImageAxes; ++axis)
        coordinates[i - 1][axis] = coordinates[i][axis];
    }
  }

 private:
  int64_t first_;
  int step_;
  // The points end this far after the first.
  int left_;
};

}  // namespace gpuops::cuda
