#pragma once

#include <cstdint>

#include "ops/resample/points.h"
#include "ops/resample/sampler.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/operand.h"

namespace gpuops {

// The transpose of Sample: each point adds its value to its taps, by their weights.
struct Spread {
  Points points;
  Operand values;
  void* result;
  int64_t pixel_count;
  int64_t image_count;
  Workspace workspace;
  // The points fall into this many equal runs, no two of which share an image.
  int64_t independent_runs = 1;

  explicit Spread(const Call& call)
      : points(call, call.result("image")),
        values(call.operand("values"), Points::extents(call)),
        result(call.result("image").data),
        pixel_count(call.result("image").size()),
        image_count(product(call.result("image").dims.first(call.loop().size()))),
        workspace(call) {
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

  // Calls `add(offset in the result, term)` on a point's taps.
  template <class Real, class Add>
  GPUOPS_KERNEL void spread(const Sampler<Real>& sampler, int64_t index, const Point<Real>& point,
                            Real value, const Add& add) const {
    if (value == 0) return;
    if (!sampler.part.is_whole()) return spread_anywhere(sampler, index, value, add);
    const Real* pixels = static_cast<Real*>(result);
    const Real* image = pixels + points.image_offset(index);
    bool is_done = false;
    with_constant<2, 3, 1>(sampler.rank, [&](auto rank) {
      with_constant<1, 3, 0>(sampler.order, [&](auto order) {
        Patch<Real, decltype(rank)::value, decltype(order)::value> patch;
        is_done = patch.place(sampler, point);
        GPUOPS_ROLLED
        for (int slab = 0; is_done && slab < patch.kSlabs; ++slab) {
          patch.for_each_pixel(sampler, image, slab, [&](int tap, const Real* pixel) {
            const Real weight = patch.weight(sampler, slab, tap);
            if (weight != 0) add(pixel - pixels, weight * value);
          });
        }
      });
    });
    if (!is_done && !sampler.sees_only_fill(point)) spread_anywhere(sampler, index, value, add);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class Real, class Add>
  GPUOPS_OUTLINED void spread_anywhere(const Sampler<Real>& sampler, int64_t index, Real value,
                                       const Add& add) const {
    const int64_t image = points.image_offset(index);
    sampler.for_each_tap([&](int axis) { return points.coordinates[axis].number(index); },
                         [&](Tap<Real> tap) {
                           if (tap.offset >= 0 && tap.weight != 0)
                             add(image + tap.offset, tap.weight * value);
                         });
  }
};

}  // namespace gpuops
