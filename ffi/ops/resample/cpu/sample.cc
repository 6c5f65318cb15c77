// Each stage is a loop over a batch of points, so that the arithmetic is vectorised and many cache
// misses overlap.
#include "ops/resample/sample.h"

#include <algorithm>
#include <cmath>

#include "ops/resample/cpu/point_batch.h"
#include "runtime/cpu/parallel.h"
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

  uint8_t is_done[kCapacity];

  InteriorBatch(const Sample& op, const Sampler<Real>& sampler, const PointBatch<Real>& batch)
      : op_(op), sampler_(sampler), first_(batch.first), count_(batch.count) {
    vectorized([&] { locate(batch); });
    // If any point is interior, the image is large enough for the others' loads.
    if (std::find(is_done, is_done + count_, 1) == is_done + count_) return;
    if (!op.points.images.indexer.is_constant()) {
      for (int i = 0; i < count_; ++i) offsets_[i] += op.points.image_offset(first_ + i);
    }
    if (sampler.order == 0) {
      with_width(op.result_type, [&]<class Bits>(Bits) { load(0, result<Bits>()); });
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
          for (int i = 0; i < count; ++i) weights_[axis][tap][i] = own.weight(tap, fractions[i], order);
        }
      };
      sampler_.order == 0 ? with_order(0) : sampler_.order == 1 ? with_order(1) : with_order(3);
    }
  }

  template <class Bits>
  void load(int64_t offset, Bits* __restrict to) const {
    const Bits* pixels = op_.points.images.template elements<Bits>() + offset;
    for (int i = 0, count = count_; i < count; ++i) to[i] = pixels[offsets_[i]];
  }

  void load_values(int64_t offset, Real* __restrict values) const {
    const DType type = op_.points.images.type;
    if (type.is_float() && type.bytes == sizeof(Real)) return load(offset, values);
    with_format<Real>(type, [&]<class Bits>(Format<Bits> format) {
      Bits bits[kCapacity];
      load(offset, bits);
      vectorized([&, count = count_] {
        for (int i = 0; i < count; ++i) values[i] = pixel_value<Real>(format, bits[i]);
      });
    });
  }

  void blend() {
    const int count = count_;
    const int taps = sampler_.order + 1;
    const int last = sampler_.rank - 1;
    Real sums[kCapacity] = {};
    for (int row = 0; row < (last == 0 ? 1 : last == 1 ? taps : taps * taps); ++row) {
      const int row_taps[] = {last == 2 ? row / taps : row, row % taps};
      Real row_weights[kCapacity];
      Real values[kMostTaps][kCapacity];
      int64_t offset = 0;
      for (int axis = 0; axis < last; ++axis) offset += row_taps[axis] * sampler_.axes[axis].stride;
      for (int tap = 0; tap < taps; ++tap) load_values(offset + tap, values[tap]);
      vectorized([&] {
        std::fill_n(row_weights, count, 1);
        for (int axis = 0; axis < last; ++axis) {
          for (int i = 0; i < count; ++i) row_weights[i] *= weights_[axis][row_taps[axis]][i];
        }
        for (int tap = 0; tap < taps; ++tap) {
          for (int i = 0; i < count; ++i) {
            sums[i] += row_weights[i] * weights_[last][tap][i] * values[tap][i];
          }
        }
      });
    }
    with_format<Real>(op_.result_type, [&]<class Bits>(Format<Bits> format) {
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
  int64_t offsets_[kCapacity];
  Real weights_[kMostImageAxes][kMostTaps][kCapacity];
};

template <class Real>
void sample_batch(const Sample& op, const Sampler<Real>& sampler, const PointBatch<Real>& batch) {
  const InteriorBatch<Real> interior(op, sampler, batch);
  for (int i = 0; i < batch.count; ++i) {
    if (interior.is_done[i]) continue;
    Real point[kMostImageAxes] = {};
    for (int axis = 0; axis < sampler.rank; ++axis) point[axis] = batch.coordinates[axis][i];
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
    cpu::parallel_for(pool, points.count, cpu::kSamplesPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += cpu::PointBatch<Real>::kCapacity) {
        cpu::sample_batch(*this, sampler, cpu::PointBatch<Real>(points, first, end));
      }
    });
  });
}

}  // namespace gpuops
