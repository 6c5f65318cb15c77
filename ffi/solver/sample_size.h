#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// A bracket reaches this many standard errors to each side, and so fails once in 2000 times.
inline constexpr double kBracketReach = 3.5;

// A bracket's size varies, and the slowest of many slices sets the time.
inline constexpr double kCandidateMargin = 1.35;

// In ranks of a sample of this size, around its quantile q.
GPUOPS_HOST_DEVICE double sample_reach(int64_t size, double q) {
  return kBracketReach * std::sqrt(static_cast<double>(size) * q * (1 - q)) + 2;
}

// By how many ranks a bracket's end may overshoot, which often saves a pass over the sample.
GPUOPS_HOST_DEVICE int64_t sample_tolerance(int64_t size) {
  return static_cast<int64_t>(sample_reach(size, 0.5) / 4) + 1;
}

// Where the j-th of a sample's `size` keys lies. Each stretch of the slice gives one, from a place
// that does not follow any period in the data.
GPUOPS_HOST_DEVICE int64_t sampled_index(uint32_t j, int64_t size, int64_t length) {
  uint32_t noise = (j + 1) * 0x9e3779b9;
  noise = (noise ^ noise >> 15) * 0x85ebca6b;
  noise = (noise ^ noise >> 13) * 0xc2b2ae35;
  const double stretch = static_cast<double>(length) / static_cast<double>(size);
  return static_cast<int64_t>((j + (noise >> 8) * 0x1p-24) * stretch);
}

// How many keys to sample from a slice. The larger the sample, the narrower its brackets, and a
// bracket that overfills the buffers costs more passes than it saves.
class SampleSize {
 public:
  // A pass fetches `spacing` elements for each it uses.
  SampleSize(int64_t length, int64_t brackets, int64_t spacing = 1)
      : length_(length), brackets_(brackets), fetched_(length * spacing) {}

  // Whether some sample that is worth drawing would make the brackets fit in `capacity` keys.
  bool fits(int64_t capacity) const {
    return brackets_ > 0 && capacity > 0 &&
           narrow_enough(capacity) <= static_cast<double>(affordable(capacity));
  }

  // Zero means not to sample.
  int64_t within(int64_t capacity) const {
    if (brackets_ == 0) return 0;
    const int64_t usual = std::max(length_ / 1024, std::min<int64_t>(length_ / 64, 32768));
    if (fits(capacity)) {
      const int64_t wanted =
          std::max({usual, kFewest, static_cast<int64_t>(narrow_enough(capacity))});
      return std::min(wanted, affordable(capacity));
    }
    // The bracket of an outer quantile is narrower, so it may still fit.
    const int64_t size = std::min(usual, affordable(capacity));
    return size < 4 * kFewest || brackets_ > 1 ? 0 : size;
  }

 private:
  static constexpr int64_t kFewest = 1024;
  static constexpr int64_t kMost = int64_t{1} << 20;

  // A median's bracket holds kBracketReach / sqrt(size) of the slice.
  double narrow_enough(int64_t capacity) const {
    const double root = kCandidateMargin * kBracketReach *
                        static_cast<double>(length_ * brackets_) / static_cast<double>(capacity);
    return root * root;
  }

  // The sample itself lies in the candidate buffer, and each of its keys costs a fetch of about 16
  // elements.
  int64_t affordable(int64_t capacity) const {
    return std::min({capacity, fetched_ / 16, length_ / 4, kMost});
  }

  int64_t length_;
  int64_t brackets_;
  int64_t fetched_;
};

}  // namespace gpuops
