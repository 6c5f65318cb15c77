#include "ops/sample.h"

#include <algorithm>

#include "cpu/gather.h"
#include "cpu/parallel.h"
#include "cpu/vectorize.h"

namespace gpuops {
namespace {

constexpr int64_t kSamplesPerTask = int64_t{1} << 14;
constexpr int64_t kBatch = 512;

template <class Bits, class Real>
void sample_range(const Sample& op, Sampler<Bits, Real> sampler, int64_t begin, int64_t end) {
  Real ys[kBatch];
  Real xs[kBatch];
  Bits* __restrict result = static_cast<Bits*>(op.result);
  for (int64_t first = begin; first < end; first += kBatch) {
    const int64_t count = std::min(kBatch, end - first);
    cpu::gather<Real>(op.ys, first, count, ys, [](Real y) { return y; });
    cpu::gather<Real>(op.xs, first, count, xs, [](Real x) { return x; });
    for (int64_t i = 0; i < count; ++i) {
      const Bits* image = op.image_of<Bits>(first + i);
      result[first + i] =
          sampler.is_interior(ys[i], xs[i])
              ? sampler.blend(sampler.patch(image, ys[i], xs[i]))
              : sampler.sample_anywhere(image, ys[i], xs[i], op.fill.at<Bits>(first + i));
    }
  }
}

}  // namespace

void Sample::run(const ThreadPool& pool) const {
  with_sampler([&](auto sampler) {
    cpu::parallel_for(pool, size, kSamplesPerTask, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] { sample_range(*this, sampler, begin, end); });
    });
  });
}

}  // namespace gpuops
