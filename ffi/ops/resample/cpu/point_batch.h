#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/resample/points.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {

// The coordinates of consecutive points.
template <class Real>
struct PointBatch {
  static constexpr int kCapacity = 256;

  int64_t first;
  int count;
  Real coordinates[kMostImageAxes][kCapacity];

  PointBatch(const Points& points, int64_t first, int64_t end)
      : first(first), count(static_cast<int>(std::min<int64_t>(kCapacity, end - first))) {
    for (int axis = 0; axis < points.how.rank; ++axis) {
      Real* own = coordinates[axis];
      if (points.holds_reals<Real>(axis)) {
        gather<Real>(points.coordinates[axis], first, count, own, [](Real each) { return each; });
      } else {
        const Operand& from = points.coordinates[axis];
        for (int i = 0; i < count; ++i) {
          own[i] = Points::converted<Real>(from.data, from.type, from.indexer.offset(first + i));
        }
      }
    }
  }

  void copy_point(int index, int rank, Point<Real>& point) const {
    for (int axis = 0; axis < rank; ++axis) point[axis] = coordinates[axis][index];
  }
};

}  // namespace gpuops::cpu
