#include "ops/resample/sample.h"

#include <algorithm>
#include <cstring>

#include "runtime/cpu/gather.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

constexpr int64_t kSamplesPerTask = int64_t{1} << 14;
constexpr int64_t kBatch = 512;

// Samples the interior points, and the origin in place of the others. Loading is a loop of its own,
// so that the arithmetic is vectorised and many cache misses overlap.
template <class Bits, class Real>
void sample_interior(const Sample& op, Sampler<Bits, Real> sampler, int64_t first, const Real* ys,
                     const Real* xs, const uint8_t* is_interior, int64_t count,
                     Bits* __restrict result) {
  int rows[kBatch];
  int columns[kBatch];
  Real downs[kBatch];
  Real rights[kBatch];
  for (int64_t i = 0; i < count; ++i) {
    const Real y = ys[i];
    const Real x = xs[i];
    const Taps<Real> row = sampler.unfolded(is_interior[i] ? y : 0);
    const Taps<Real> column = sampler.unfolded(is_interior[i] ? x : 0);
    rows[i] = row.first;
    columns[i] = column.first;
    downs[i] = row.weight;
    rights[i] = column.weight;
  }
  const auto top_left = [&](int64_t i) {
    return sampler.pixel(op.image_of<Bits>(first + i), rows[i], columns[i]);
  };
  if (!sampler.is_linear) {
    for (int64_t i = 0; i < count; ++i) result[i] = *top_left(i);
    return;
  }
  // The next batch's coordinates, which usually follow these, arrive meanwhile.
  const Real* next[] = {op.ys.elements<Real>() + op.ys.indexer.offset(first) + kBatch,
                        op.xs.elements<Real>() + op.xs.indexer.offset(first) + kBatch};
  Bits upper[kBatch][2];
  Bits lower[kBatch][2];
  for (int64_t i = 0; i < count; ++i) {
    const Bits* top = top_left(i);
    __builtin_prefetch(next[i % 2] + i);
    std::memcpy(upper[i], top, sizeof(upper[i]));
    std::memcpy(lower[i], top + sampler.width, sizeof(lower[i]));
  }
  for (int64_t i = 0; i < count; ++i) {
    result[i] =
        sampler.blend({{upper[i][0], upper[i][1], lower[i][0], lower[i][1]}, downs[i], rights[i]});
  }
}

template <class Bits, class Real>
void sample_batch(const Sample& op, Sampler<Bits, Real> sampler, int64_t first, int64_t count) {
  Real ys[kBatch];
  Real xs[kBatch];
  cpu::gather<Real>(op.ys, first, count, ys, [](Real y) { return y; });
  cpu::gather<Real>(op.xs, first, count, xs, [](Real x) { return x; });
  uint8_t is_interior[kBatch];
  int interior_count = 0;
  for (int64_t i = 0; i < count; ++i) {
    is_interior[i] = sampler.is_interior(ys[i], xs[i]);
    interior_count += is_interior[i];
  }
  Bits* result = static_cast<Bits*>(op.result) + first;
  // If any point is interior, so is the origin.
  if (interior_count > 0) sample_interior(op, sampler, first, ys, xs, is_interior, count, result);
  if (interior_count == count) return;
  Bits fills[kBatch];
  cpu::gather<Bits>(op.fill, first, count, fills, [](Bits fill) { return fill; });
  for (int64_t i = 0; i < count; ++i) {
    if (is_interior[i]) continue;
    result[i] = sampler.sample_anywhere(op.image_of<Bits>(first + i), ys[i], xs[i], fills[i]);
  }
}

}  // namespace

void Sample::run(const ThreadPool& pool) const {
  with_sampler([&](auto sampler) {
    cpu::parallel_for(pool, size, kSamplesPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kBatch) {
        cpu::vectorized(
            [&] { sample_batch(*this, sampler, first, std::min(kBatch, end - first)); });
      }
    });
  });
}

}  // namespace gpuops
