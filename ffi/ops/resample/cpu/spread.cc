// One thread adds up an image, so the order of its sums is fixed.
#include "ops/resample/spread.h"

#include <algorithm>

#include "ops/resample/cpu/point_batch.h"
#include "runtime/cpu/parallel.h"

namespace gpuops {
namespace cpu {
namespace {

template <class Real>
void spread_points(const Spread& op, const Sampler<Real>& sampler, int64_t begin, int64_t end) {
  for (int64_t first = begin; first < end; first += PointBatch<Real>::kCapacity) {
    const PointBatch<Real> batch(op.points, first, end);
    Real values[PointBatch<Real>::kCapacity];
    gather<Real>(op.values, first, batch.count, values, [](Real each) { return each; });
    for (int i = 0; i < batch.count; ++i) {
      Point<Real> point = {};
      batch.copy_point(i, sampler.rank, point);
      op.spread(sampler, first + i, point, values[i],
                [&](int64_t offset, Real term) { static_cast<Real*>(op.result)[offset] += term; });
    }
  }
}

}  // namespace
}  // namespace cpu

void Spread::run(const ThreadPool& pool) const {
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    std::fill_n(static_cast<Real*>(result), pixel_count, 0);
    if (points.count == 0) return;
    const int64_t run = points.count / independent_runs;
    const int64_t grain = ceil_div<int64_t>(cpu::kTaskBytes / 16, run);
    cpu::parallel_for(pool, independent_runs, grain, [&](int64_t begin, int64_t end) {
      cpu::spread_points(*this, sampler, begin * run, end * run);
    });
  });
}

}  // namespace gpuops
