#include "ops/resample/prefilter.h"

#include <algorithm>
#include <vector>

#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace cpu {
namespace {

// A tile is a stretch of neighbouring lines. They stay interleaved, so one flat loop filters them.
template <class Real>
class PrefilterTiles {
 public:
  explicit PrefilterTiles(const Prefilter& op)
      : op_(op),
        lines_(static_cast<int>(std::min<int64_t>(op.inner.value(), kMostLines))),
        length_(std::min(kOutputs / lines_, op.length)),
        across_(ceil_div<int64_t>(op.inner.value(), lines_)),
        along_(ceil_div(op.length, length_)) {}

  int64_t count() const { return op_.line_count / op_.inner.value() * across_ * along_; }
  int64_t per_task() const { return ceil_div(8 * kOutputs, lines_ * length_); }

  void filter(int64_t begin, int64_t end) const {
    std::vector<Real> inputs(size_t{1} * (length_ + 2 * kReach) * lines_);
    std::vector<Real> outputs(size_t{1} * length_ * lines_);
    for (int64_t tile = begin; tile < end; ++tile) {
      const int64_t first_line = tile % across_ * lines_;
      const auto first = static_cast<int>(tile / across_ % along_) * length_;
      const int64_t line = op_.line(tile / across_ / along_, first_line);
      const auto lines =
          static_cast<int>(std::min<int64_t>(lines_, op_.inner.value() - first_line));
      const int length = std::min(length_, op_.length - first);
      load(line, lines, first - kReach, length + 2 * kReach, inputs.data());
      vectorized([&] { convolve(inputs.data(), lines, lines * length, outputs.data()); });
      Real* result = static_cast<Real*>(op_.result) + line + first * op_.inner.value();
      for_each_run(lines, 0, length, [&](int64_t offset, int position, int count) {
        std::copy_n(outputs.data() + position, count, result + offset);
      });
    }
  }

 private:
  static constexpr int kReach = Prefilter::kReach<Real>;
  static constexpr int kMostLines = 64;
  static constexpr int kOutputs = 1 << 14;

  static void convolve(const Real* inputs, int lines, int count, Real* __restrict outputs) {
    constexpr int kBlock = 512;
    for (int first = 0; first < count; first += kBlock) {
      const int size = std::min(kBlock, count - first);
      const Real* centers = inputs + (first + kReach * lines);
      Real* sums = outputs + first;
      std::fill_n(sums, size, 0);
      for (int far = kReach * lines; far > 0; far -= lines) {
        for (int i = 0; i < size; ++i)
          sums[i] = Prefilter::with_term(sums[i], centers[i - far] + centers[i + far]);
      }
      for (int i = 0; i < size; ++i) sums[i] = Prefilter::with_center(sums[i], centers[i]);
    }
  }

  // Calls `body(offset in the array, position in the tile, count)` on contiguous elements.
  template <class Body>
  void for_each_run(int lines, int begin, int end, Body body) const {
    const int step = lines == op_.inner.value() ? end - begin : 1;
    for (int i = begin; i < end; i += step) body(i * op_.inner.value(), i * lines, step * lines);
  }

  void load(int64_t line, int lines, int first, int length, Real* to) const {
    const int begin = std::clamp(-first, 0, length);
    const int end = std::clamp(op_.length - first, begin, length);
    with_pixel_format<Real>(op_.type, [&]<class Bits>(Format<Bits> format) {
      const Bits* pixels = static_cast<const Bits*>(op_.pixels) + line;
      for_each_run(lines, begin, end, [&](int64_t offset, int position, int count) {
        const Bits* from = pixels + (first * op_.inner.value() + offset);
        for (int i = 0; i < count; ++i) to[position + i] = pixel_value<Real>(format, from[i]);
      });
    });
    for (int i = 0; i < length; ++i) {
      for (int j = 0; (i < begin || i >= end) && j < lines; ++j) {
        to[i * lines + j] = op_.input_at<Real>(line + j, first + i);
      }
    }
  }

  const Prefilter& op_;
  int lines_;
  int length_;
  int64_t across_;
  int64_t along_;
};

template <class Real>
void prefilter(const Prefilter& op, const ThreadPool& pool) {
  const PrefilterTiles<Real> tiles(op);
  parallel_for(pool, tiles.count(), tiles.per_task(),
               [&](int64_t begin, int64_t end) { tiles.filter(begin, end); });
}

}  // namespace
}  // namespace cpu

void Prefilter::run(const ThreadPool& pool) const {
  result_type == kFloat64 ? cpu::prefilter<double>(*this, pool)
                          : cpu::prefilter<float>(*this, pool);
}

}  // namespace gpuops
