// Each stage is a loop over a batch of points, so that the arithmetic is vectorised and many cache
// misses overlap.
#include "ops/resample/sample.h"

#include <algorithm>
#include <cmath>

#include "ops/resample/cpu/point_batch.h"
#include "runtime/cpu/answer_each.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace cpu {
namespace {

constexpr int64_t kSamplesPerTask = int64_t{1} << 14;

// Samples the interior points of a batch, and the first tap of its image in place of the others.
template <class Real>
class InteriorBatch {
 public:
  static constexpr int kCapacity = PointBatch<Real>::kCapacity;

  int is_done[kCapacity];

  InteriorBatch(const Sample& op, const Sampler<Real>& sampler, const PointBatch<Real>& batch)
      : op_(op), sampler_(sampler), first_(batch.first), count_(batch.count) {
    for (int i = 0; i < 2; ++i) {
      const Operand& own = op.points.coordinates[std::max(sampler.rank - 1 - i, 0)];
      next_coordinates_[i] = own.elements<Real>() + own.indexer.offset(first_) + kCapacity;
    }
    vectorized([&] { locate(batch); });
    // If any point is interior, the image is large enough for the others' loads.
    if (std::find(is_done, is_done + count_, 1) == is_done + count_) return;
    if (!op.points.images.indexer.is_constant()) {
      for (int i = 0; i < count_; ++i) offsets_[i] += op.points.image_offset(first_ + i);
    }
    if (sampler.order == 0) {
      with_width(op.result_type, [&]<class Bits>(Bits) {
        const Bits* pixels = op.points.images.elements<Bits>();
        for (int i = 0; i < count_; ++i) result<Bits>()[i] = pixels[offsets_[i]];
      });
    } else {
      blend();
    }
  }

 private:
  template <class Bits>
  Bits* result() const {
    return static_cast<Bits*>(op_.result) + first_;
  }

  void locate(const PointBatch<Real>& batch) {
    const int count = count_;
    std::fill_n(is_done, count, 1);
    std::fill_n(offsets_, count, 0);
    for (int axis = 0; axis < sampler_.rank; ++axis) {
      const SplineAxis<Real> own = sampler_.axes[axis];
      const Real* coordinates = batch.coordinates[axis];
      Real fractions[kCapacity];
      const auto with_order = [&](int order) {
        for (int i = 0; i < count; ++i) {
          const bool is_interior = own.is_interior(coordinates[i]);
          const auto [tap, fraction] = own.start(is_interior ? coordinates[i] : 0, order);
          is_done[i] &= is_interior;
          offsets_[i] += (is_interior ? tap : 0) * own.stride;
          fractions[i] = fraction;
        }
        for (int tap = 0; order > 0 && tap <= order; ++tap) {
          for (int i = 0; i < count; ++i)
            weights_[axis][tap][i] = own.weight(tap, fractions[i], order);
        }
      };
      sampler_.order == 0 ? with_order(0) : sampler_.order == 1 ? with_order(1) : with_order(3);
    }
  }

  // Gives each tap of a slab a row of `to`. A point's taps are read together, since they share
  // pages.
  template <int kRows, int kWidth, class Pixel>
  void load_slab(int64_t offset, Pixel (*__restrict to)[kCapacity]) const {
    const Pixel* pixels = op_.points.images.template elements<Pixel>() + offset;
    const int64_t side = sampler_.axes[sampler_.rank - 1].side;
    for (int i = 0, count = count_; i < count; ++i) {
      // The next batch's coordinates, which usually follow these, arrive meanwhile.
      __builtin_prefetch(next_coordinates_[i % 2] + i);
      const Pixel* first = pixels + offsets_[i];
#pragma GCC unroll 16
      for (int tap = 0; tap < kRows * kWidth; ++tap)
        to[tap][i] = first[tap / kWidth * side + tap % kWidth];
    }
  }

  void load_values(int64_t offset, int rows, int width, Real (*values)[kCapacity]) const {
    const auto load = [&](auto* to) {
      if (width == 2) return rows == 1 ? load_slab<1, 2>(offset, to) : load_slab<2, 2>(offset, to);
      return rows == 1 ? load_slab<1, 4>(offset, to) : load_slab<4, 4>(offset, to);
    };
    const DType type = op_.points.images.type;
    if (type.is_float() && type.bytes == sizeof(Real)) return load(values);
    with_pixel_format<Real>(type, [&]<class Bits>(Format<Bits> format) {
      Bits bits[kMostTaps * kMostTaps][kCapacity];
      load(bits);
      vectorized([&, format, count = count_] {
        for (int tap = 0; tap < rows * width; ++tap) {
          for (int i = 0; i < count; ++i) values[tap][i] = pixel_value<Real>(format, bits[tap][i]);
        }
      });
    });
  }

  void blend() {
    const int count = count_;
    const int width = sampler_.order + 1;
    const int last = sampler_.rank - 1;
    const int rows = last > 0 ? width : 1;
    Real sums[kCapacity] = {};
    Real ones[kCapacity];
    std::fill_n(ones, count, 1);
    for (int slab = 0; slab < (last > 1 ? width : 1); ++slab) {
      Real values[kMostTaps * kMostTaps][kCapacity];
      load_values(slab * sampler_.axes[0].stride, rows, width, values);
      vectorized([&, count] {
        for (int tap = 0; tap < rows * width; ++tap) {
          const Real* deep = last > 1 ? weights_[0][slab] : ones;
          const Real* down = last > 0 ? weights_[last - 1][tap / width] : ones;
          const Real* across = weights_[last][tap % width];
          for (int i = 0; i < count; ++i) sums[i] += deep[i] * down[i] * across[i] * values[tap][i];
        }
      });
    }
    with_pixel_format<Real>(op_.result_type, [&]<class Bits>(Format<Bits> format) {
      vectorized([&, count, format, to = result<Bits>()] {
        for (int i = 0; i < count; ++i) is_done[i] &= std::isfinite(sums[i]);
        for (int i = 0; i < count; ++i) to[i] = nearest_pixel(format, sums[i]);
      });
    });
  }

  const Sample& op_;
  const Sampler<Real>& sampler_;
  int64_t first_;
  int count_;
  const Real* next_coordinates_[2];
  int64_t offsets_[kCapacity];
  Real weights_[kMostImageAxes][kMostTaps][kCapacity];
};

template <class Real>
void sample_batch(const Sample& op, const Sampler<Real>& sampler, const PointBatch<Real>& batch) {
  const InteriorBatch<Real> interior(op, sampler, batch);
  for (int i = 0; i < batch.count; ++i) {
    if (interior.is_done[i]) continue;
    Point<Real> point = {};
    batch.copy_point(i, sampler.rank, point);
    if (sampler.sees_only_fill(point)) {
      op.write_fill(sampler, batch.first + i);
    } else {
      op.sample_anywhere(sampler, batch.first + i);
    }
  }
}

}  // namespace
}  // namespace cpu

void Sample::run(const ThreadPool& pool) const {
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    if (!sampler.part.is_whole()) {
      return cpu::answer_each(SamplePart<Real>{*this, sampler}, points.count, pool, 200);
    }
    cpu::parallel_for(pool, points.count, cpu::kSamplesPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += cpu::PointBatch<Real>::kCapacity) {
        cpu::sample_batch(*this, sampler, cpu::PointBatch<Real>(points, first, end));
      }
    });
  });
}

}  // namespace gpuops
