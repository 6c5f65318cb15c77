#include "slices/cpu/fold.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {
namespace {

// Shorter ones do not repay a vector loop of their own.
constexpr int64_t kLongStretch = 128;

void add_pairs(const uint16_t* a, const uint16_t* b, int count, uint16_t* __restrict sums) {
  for (int i = 0; i < count; ++i) sums[i] = a[i] + b[i];
}

}  // namespace

Fold::Fold(ShapeView shape, ShapeView strides)
    : size_(static_cast<int>(product(shape))), totals_(shape, strides) {
  if (totals_.stretch() >= kLongStretch) return;
  const Shape in_tile = dense_strides(shape);
  Shape kept(shape.begin(), shape.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] != 0 || shape[axis] == 1) continue;
    summed_.push_back({static_cast<int>(shape[axis]), static_cast<int>(in_tile[axis])});
    kept[axis] = 1;
  }
  firsts_ = Expansion(kept, in_tile, sizeof(uint16_t));
}

const uint16_t* Fold::operator()(const uint8_t* numbers, const Space& space) const {
  return summed_.empty() ? add_stretches(numbers, space.all[0].as<uint16_t>())
                         : add_windows(numbers, space);
}

const uint16_t* Fold::add_stretches(const uint8_t* numbers, uint16_t* totals) const {
  std::fill_n(totals, reach(size_), 0);
  vectorized([&] {
    for_each_stretch(totals_, 0, size_, [&](int64_t done, int64_t length, int64_t offset) {
      if (totals_.step() != 0) return add_to(numbers + done, length, totals + offset);
      uint16_t sum = 0;
      for (int64_t i = 0; i < length; ++i) sum += numbers[done + i];
      totals[offset] += sum;
    });
  });
  return totals;
}

// Gives every element the sum of the slice that would start there, by doubling the windows' length.
// Most of those are of no use, but the loops are long whatever the shape.
const uint16_t* Fold::add_windows(const uint8_t* numbers, const Space& space) const {
  int terms = 0;
  int sums = 1;
  int spare = 2;
  vectorized([&] {
    const auto at = [&](int which) { return space.all[which].as<uint16_t>(); };
    std::copy_n(numbers, size_, at(terms));
    int count = size_;
    for (const auto [extent, stride] : summed_) {
      const uint16_t* windows = at(terms);
      int length = 1;
      const auto extend = [&, stride = stride](const uint16_t* by, int more) {
        count -= more * stride;
        add_pairs(windows, by + ptrdiff_t{length} * stride, count, at(spare));
        std::swap(sums, spare);
        windows = at(sums);
        length += more;
      };
      for (int bit = static_cast<int>(std::bit_floor<unsigned>(extent)) / 2; bit > 0; bit /= 2) {
        extend(windows, length);
        if (extent & bit) extend(at(terms), 1);
      }
      std::swap(terms, sums);
    }
  });
  return static_cast<const uint16_t*>(
      firsts_(space.all[terms].as(), firsts_.size(), space.all[spare].as()));
}

}  // namespace gpuops::cpu
