#include "slices/cpu/tiling.h"

#include <numeric>

namespace gpuops::cpu {
namespace {

// Tiles of a multiple of this leave no remainder to a vector loop.
constexpr int64_t kVector = 64;
constexpr int64_t kTasksPerThread = 8;
constexpr int64_t kMostTilesPerTask = 1 << 16;

}  // namespace

Tiling::Tiling(ShapeView loop, int64_t largest, std::span<const Buffer* const> kept)
    : shape_(loop.size(), 1), size_(1) {
  for (size_t axis = loop.size(); axis-- > 0 && product(loop) > 0;) {
    const int64_t fitting = largest / size_;
    const int64_t even = ceil_div(loop[axis], ceil_div(loop[axis], fitting));
    const int64_t rounded = round_up(even, kVector / std::gcd(kVector, size_));
    shape_[axis] = even < loop[axis] && rounded <= fitting ? rounded : even;
    slab_ = Divisor(size_ * loop[axis]);
    size_ *= shape_[axis];
    if (shape_[axis] < loop[axis]) break;
  }
  const auto moves_on = [&](size_t axis) {
    return std::ranges::any_of(kept, [&](auto* buffer) { return buffer->strides[axis] != 0; });
  };
  for (const bool is_within_strip : {false, true}) {
    for (size_t axis = 0; axis < loop.size(); ++axis) {
      if (moves_on(axis) == is_within_strip) continue;
      order_.push_back(axis);
      counts_.push_back(ceil_div(loop[axis], shape_[axis]));
      if (is_within_strip) depth_ *= counts_.back();
    }
  }
  starts_ = origins(dense_strides(loop));
}

Indexer Tiling::origins(ShapeView strides) const {
  Shape steps;
  for (const size_t axis : order_) steps.push_back(shape_[axis] * strides[axis]);
  return {counts_, steps};
}

int64_t Tiling::grain(const ThreadPool& pool, int64_t elements) const {
  int64_t grain = ceil_div(elements, size_);
  // A task pays for each strip that it enters, so there are just enough to even out the loads.
  if (depth_ > 1) {
    grain = std::max(grain, count() / (kTasksPerThread * std::max<int64_t>(pool.thread_count, 1)));
  }
  grain = std::clamp<int64_t>(grain, 1, kMostTilesPerTask);
  return depth_ > 0 && depth_ <= grain ? round_up(grain, depth_) : grain;
}

}  // namespace gpuops::cpu
