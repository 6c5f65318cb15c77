#pragma once

#include <cstdint>

#include "ops/resample/points.h"
#include "ops/resample/sampler.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/operand.h"

namespace gpuops {

// The transpose of Sample: each point adds its value to its taps, by their weights.
struct Spread {
  Points points;
  Operand values;
  void* result;
  int64_t pixel_count;
  // The points fall into this many equal runs, no two of which share an image.
  int64_t independent_runs = 1;

  explicit Spread(const Call& call)
      : points(call, call.result("image")),
        values(call.operand("values"), Points::extents(call)),
        result(call.result("image").data),
        pixel_count(call.result("image").size()) {
    require(values.type == points.images.type &&
                values.type == (points.need_double() ? kFloat64 : kFloat32),
            "the values must be float32, or float64 if anything is");
    const ShapeView dims = call.result("image").dims;
    for (size_t axis = 0; axis < call.loop().size() && dims[axis] == call.loop()[axis]; ++axis) {
      independent_runs *= dims[axis];
    }
  }

  template <class Body>
  void with_sampler(Body body) const {
    if (points.need_double()) return body(Sampler<double>(points.how));
    body(Sampler<float>(points.how));
  }

  template <int kOrder, class Real, int kRank>
  GPUOPS_HOST_DEVICE void spread(const Sampler<Real>& sampler, int64_t index,
                                 const Real (&coordinates)[kRank], Real value) const {
    using Own = Patch<Real, kRank, kOrder>;
    const Own patch(sampler, coordinates);
    if (value == 0) return;
    if (!patch.is_interior) {
      if (!sampler.sees_only_fill(coordinates)) spread_anywhere(sampler, index, value);
      return;
    }
    Real* image = static_cast<Real*>(result) + points.image_offset(index);
    GPUOPS_ROLLED
    for (int slab = 0; slab < Own::kSlabs; ++slab) {
      GPUOPS_UNROLLED
      for (int tap = 0; tap < Own::kSlab; ++tap) {
        add(image + patch.offset(sampler, slab, tap), patch.weight(sampler, slab, tap), value);
      }
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  template <class Real>
  GPUOPS_HOST_DEVICE static void add(Real* pixel, Real weight, Real value) {
    if (weight == 0) return;
#ifdef __CUDA_ARCH__
    __builtin_assume(__isGlobal(pixel));
    atomicAdd(pixel, weight * value);
#else
    *pixel += weight * value;
#endif
  }

  template <class Real>
  GPUOPS_OUTLINED void spread_anywhere(const Sampler<Real>& sampler, int64_t index,
                                       Real value) const {
    Real* image = static_cast<Real*>(result) + points.image_offset(index);
    sampler.for_each_tap([&](int axis) { return points.coordinates[axis].number(index); },
                         [&](Tap<Real> tap) {
                           if (tap.offset != kBeyond) add(image + tap.offset, tap.weight, value);
                         });
  }
};

}  // namespace gpuops
