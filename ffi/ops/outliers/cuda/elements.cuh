#pragma once

#include <cstdint>

#include "ops/outliers/cuda/batch.cuh"
#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/predicate.h"

namespace gpuops::cuda {

// The walk for bounds that change with every element, as in "x within model ± tolerance". An
// interval would serve one element only, so this loads the bounds beside x and compares doubles.
template <class Bits>
class Elements {
 public:
  static bool suits(const Predicate& predicate) {
    const auto loads_like_x = [&](const Operand& bound) {
      return bound.indexer.is_constant() || bound.type == predicate.x.type;
    };
    return predicate.run.value() == 1 && predicate.size > 1 && predicate.x.type.fits_double() &&
           loads_like_x(predicate.center) && loads_like_x(predicate.radius);
  }

  explicit Elements(int64_t tiles) : span_length_(tiles * Span<Bits>::kTile) {}

  __host__ __device__ int span_length() const { return span_length_; }
  size_t shared_bytes() const { return 0; }

  template <class Visit>
  __device__ void walk(const Predicate& predicate, const Span<Bits>& span, Visit visit) const {
    const Format<Bits> format(predicate.x.type);
    Bound center(predicate.center);
    Bound radius(predicate.radius);
    Batch<Bits> batch = span.first_batch();
    for (int done = 0; done < span.length(); done += Span<Bits>::kTile, batch.advance()) {
      Pack<Bits> packs[kPacks];
      batch.load(predicate.x, predicate.size, packs);
      if (center.varies) batch.load(predicate.center, predicate.size, center.packs);
      if (radius.varies) batch.load(predicate.radius, predicate.size, radius.packs);
      Flags<Bits> flags[kPacks] = {};
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
#pragma unroll
        for (int lane = 0; lane < kLanes<Bits>; ++lane) {
          flags[i].set(lane,
                       is_outside(format.to_double(packs[i][lane]), center.at(format, i, lane),
                                  radius.at(format, i, lane), predicate.flag_nan));
        }
      }
      visit(batch, flags);
    }
  }

 private:
  struct Bound {
    bool varies;
    double constant;
    Pack<Bits> packs[kPacks] = {};

    __device__ explicit Bound(const Operand& operand)
        : varies(!operand.indexer.is_constant()),
          constant(varies ? 0 : operand.number(0).to_double()) {}

    __device__ double at(Format<Bits> format, int pack, int lane) const {
      return varies ? format.to_double(packs[pack][lane]) : constant;
    }
  };

  int span_length_;
};

}  // namespace gpuops::cuda
