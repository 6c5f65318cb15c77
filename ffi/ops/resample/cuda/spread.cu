// Atomics on the image are limited by the number of requests to the L2 cache. So a block first adds
// up its points in shared memory, if their taps lie close together.
#include <cstdint>

#include "ops/resample/cuda/fixed_sums.cuh"
#include "ops/resample/cuda/squares.cuh"
#include "ops/resample/spread.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Real>
struct ValuedPoints : ThreadPoints<Real> {
  Real values[ThreadPoints<Real>::kMost] = {};

  __device__ ValuedPoints(const Spread& op, const Squares& squares)
      : ThreadPoints<Real>(op.points, squares) {
    this->load(op.values, true, [&](int i) -> Real& { return values[i]; });
  }

  // Calls `body()` with each point that has a bit in `chosen` at the front. Uses the points up.
  template <class Body>
  __device__ void consume(uint32_t chosen, Body body) {
#pragma unroll 1
    for (; chosen != 0; chosen >>= 1) {
      if (chosen & 1) body();
      this->drop_first();
#pragma unroll
      for (int i = 1; i < this->kMost; ++i) values[i - 1] = values[i];
    }
  }
};

struct SharedSums {
  // Holds the taps of a square that is turned by any angle.
  static constexpr int kCapacity = 3 * Squares::kSide * Squares::kSide;

  alignas(16) uint64_t sums[kCapacity];
  // The offset of the first point's image, and the box around the taps in it.
  int64_t image;
  int begin[kMostImageAxes];
  int end[kMostImageAxes];

  __device__ void clear(const Points& points, int64_t first_point) {
#pragma unroll
    for (int i = 0; i < kCapacity; i += Squares::kThreads) sums[i + threadIdx.x] = 0;
    if (threadIdx.x == 0) image = points.image_offset(first_point);
    if (threadIdx.x < kMostImageAxes) {
      begin[threadIdx.x] = INT32_MAX;
      end[threadIdx.x] = 0;
    }
  }
};

// The box's pixels in shared memory. A small box has many points to a pixel, so it has several
// copies, lest the lanes contend.
template <class Real, int kRank>
class Tile {
 public:
  __device__ Tile(SharedSums& shared, const FixedSums<Real>& all) : shared_(shared), all_(all) {
    int64_t size = shared.end[0] > 0;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      sides_[axis] = shared.end[axis] - shared.begin[axis];
      size *= sides_[axis];
    }
    size_ = size < shared.kCapacity ? static_cast<int>(size) : 0;
    while (copies_ < kWarp && copies_ * pitch() <= kEnoughSums) copies_ *= 2;
  }

  __device__ bool exists() const { return size_ > 0; }

  template <int kOrder>
  __device__ void add(const Sampler<Real>& sampler, const Point<Real>& point, Real value) const {
    Patch<Real, kRank, kOrder> patch;
    patch.place_interior(sampler, point);
    int first = 0;
    int64_t corner = shared_.image;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      corner += patch.first_tap(axis) * sampler.axes[axis].stride;
      first = first * sides_[axis] + (patch.first_tap(axis) - shared_.begin[axis]);
    }
    first += (lane_index() & (copies_ - 1)) * pitch();
#pragma unroll 1
    for (int slab = 0; slab < patch.kSlabs; ++slab) {
#pragma unroll
      for (int tap = 0; tap < patch.kSlab; ++tap) {
        const int row = (kRank > 2 ? slab * sides_[kRank / 2] : 0) + tap / patch.kWidth;
        const int index = first + row * sides_[kRank - 1] + tap % patch.kWidth;
        const Real weight = patch.weight(sampler, slab, tap);
        const int64_t offset = corner + (kRank > 2 ? slab * sampler.axes[0].stride : 0) +
                               tap / patch.kWidth * sampler.axes[kRank - 1].side +
                               tap % patch.kWidth;
        if (weight != 0)
          all_.add_in_shared(shared_.sums + index, all_.cell(offset, weight * value));
      }
    }
  }

  __device__ void add_to_image(const Sampler<Real>& sampler) const {
    int64_t corner = shared_.image;
#pragma unroll
    for (int axis = 0; axis < kRank; ++axis) {
      corner += shared_.begin[axis] * sampler.axes[axis].stride;
    }
#pragma unroll 1
    for (int index = threadIdx.x; index < size_; index += Squares::kThreads) {
      uint64_t sum = shared_.sums[index];
#pragma unroll 1
      for (int copy = 1; copy < copies_; ++copy)
        sum = all_.combined(sum, shared_.sums[copy * pitch() + index]);
      if (sum != 0) all_.add(corner + offset_in_image(sampler, index), sum);
    }
  }

 private:
  // With more sums than this, the lanes seldom meet.
  static constexpr int kEnoughSums = Squares::kSide * Squares::kSide;
  static_assert(2 * kEnoughSums <= SharedSums::kCapacity);

  SharedSums& shared_;
  const FixedSums<Real>& all_;
  int sides_[kRank];
  int size_;
  int copies_ = 1;

  // Odd, so that a pixel's copies lie in different banks.
  __device__ int pitch() const { return size_ | 1; }

  __device__ int64_t offset_in_image(const Sampler<Real>& sampler, int index) const {
    int64_t offset = 0;
#pragma unroll
    for (int axis = kRank - 1; axis > 0; --axis) {
      // Exact for numbers this small, and quicker than an integer division.
      const auto outer = static_cast<int>(__fdividef(index + 0.5f, sides_[axis]));
      offset += (index - outer * sides_[axis]) * sampler.axes[axis].stride;
      index = outer;
    }
    return offset + index * sampler.axes[0].stride;
  }
};

// Spreads the interior points in the block's first image, if they fit a tile. Returns a bit for
// each point that is left.
template <int kRank, int kOrder, class Real>
__device__ uint32_t spread_through_tile(const Spread& op, const Sampler<Real>& sampler,
                                        ValuedPoints<Real>& points, SharedSums& shared,
                                        const FixedSums<Real>& all) {
  constexpr int kAll = ThreadPoints<Real>::kMost;
  int64_t images[kAll] = {};
  if (!op.points.images.indexer.is_constant()) points.offsets(op.points.images, images);
  uint32_t tiled = 0;
  uint32_t left = 0;
#pragma unroll
  for (int i = 0; i < kAll; ++i) {
    if (points.values[i] == 0) continue;  // As is that of a point that does not exist.
    if (Patch<Real, kRank, kOrder>::is_interior(sampler, points.coordinates[i]) &&
        images[i] == shared.image && sampler.part.is_whole()) {
      tiled |= 1 << i;
    } else if (!sampler.sees_only_fill(points.coordinates[i])) {
      left |= 1 << i;
    }
  }
#pragma unroll
  for (int axis = 0; axis < kRank; ++axis) {
    // Not the maximum of negated taps: ptxas 13.0 loses a sign when it fuses those for sm_90.
    int begin = INT32_MAX;
    int end = 0;
#pragma unroll
    for (int i = 0; i < kAll; ++i) {
      if ((tiled >> i & 1) == 0) continue;
      const int tap = sampler.axes[axis].start(points.coordinates[i][axis], kOrder).tap;
      begin = min(begin, tap);
      end = max(end, tap + kOrder + 1);
    }
    atomicMin(shared.begin + axis, begin);
    atomicMax(shared.end + axis, end);
  }
  __syncthreads();

  const Tile<Real, kRank> tile(shared, all);
  if (!tile.exists()) return left | tiled;
  points.consume(
      tiled, [&] { tile.template add<kOrder>(sampler, points.coordinates[0], points.values[0]); });
  __syncthreads();
  tile.add_to_image(sampler);
  return left;
}

// Out of line, and with its own loads, or the tile's path would spill what this needs.
template <class Real>
__device__ __noinline__ void spread_directly(const Spread& op, const Sampler<Real>& sampler,
                                             const Squares& squares, const FixedSums<Real>& all,
                                             uint32_t chosen) {
  ValuedPoints<Real> points(op, squares);
  points.consume(chosen, [&] {
    op.spread(sampler, points.index(0), points.coordinates[0], points.values[0], all);
  });
}

template <class Real>
__global__ void __launch_bounds__(Squares::kThreads, sizeof(Real) == 8 ? 3 : 4)
    spread(const __grid_constant__ Spread op, const __grid_constant__ Sampler<Real> sampler,
           const __grid_constant__ Squares squares, const __grid_constant__ FixedSums<Real> all) {
  __shared__ SharedSums shared;
  ValuedPoints<Real> points(op, squares);
  shared.clear(op.points, points.index(0));
  __syncthreads();
  uint32_t left = 0;
  with_constant<2, 3, 1>(sampler.rank, [&](auto rank) {
    with_constant<1, 3, 0>(sampler.order, [&](auto order) {
      left = spread_through_tile<decltype(rank)::value, decltype(order)::value>(op, sampler, points,
                                                                                shared, all);
    });
  });
  if (left != 0) spread_directly(op, sampler, squares, all, left);
}

}  // namespace
}  // namespace cuda

void Spread::run(CudaStream stream) const {
  const cuda::Squares squares(points);
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    cuda::FixedSums<Real> sums(*this, stream);
    for (; sums.digit < sums.kDigits; ++sums.digit) {
      cuda::launch(cuda::spread<Real>, {squares.count, squares.kThreads}, stream, *this, sampler,
                   squares, sums);
    }
    cuda::answer_each(sums, pixel_count, stream);
  });
}

}  // namespace gpuops
