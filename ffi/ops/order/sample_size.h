#pragma once

#include <algorithm>
#include <cstdint>

namespace gpuops {

// A bracket reaches this many standard errors to each side, and so fails once in 2000 times.
inline constexpr double kBracketReach = 3.5;

// How many keys to sample from a slice. The larger the sample, the narrower its brackets, and a
// bracket that overfills its store costs more passes than it saves.
class SampleSize {
 public:
  // Up to `brackets` stores share the candidate buffer. A pass fetches `spacing` elements for each
  // it uses.
  SampleSize(int64_t length, int64_t brackets, int64_t spacing = 1)
      : length_(length), brackets_(brackets), fetched_(length * spacing) {}

  // Whether some sample that is worth drawing would make the brackets fit in `capacity` keys.
  bool fits(int64_t capacity) const {
    return fetched_ >= kFewestFetched && capacity > 0 &&
           narrow_enough(capacity) <= static_cast<double>(affordable(capacity));
  }

  // Zero means not to sample.
  int64_t within(int64_t capacity) const {
    const int64_t usual = std::max(length_ / 1024, std::min<int64_t>(length_ / 64, 32768));
    if (fits(capacity)) {
      const int64_t wanted =
          std::max({usual, kFewest, static_cast<int64_t>(narrow_enough(capacity))});
      return std::min(wanted, affordable(capacity));
    }
    // The brackets of outer quantiles are narrower, so they may still fit.
    const int64_t size = std::min(usual, affordable(capacity));
    return size < 4 * kFewest ? 0 : size;
  }

 private:
  static constexpr int64_t kFewest = 1024;
  static constexpr int64_t kMost = int64_t{1} << 20;
  // A shorter pass takes less time than the search of a sample.
  static constexpr int64_t kFewestFetched = int64_t{1} << 16;
  // A bracket's size varies, and the slowest of many slices sets the time.
  static constexpr double kMargin = 1.35;

  // A median's bracket holds kBracketReach / sqrt(size) of the slice.
  double narrow_enough(int64_t capacity) const {
    const double root = kMargin * kBracketReach * static_cast<double>(length_ * brackets_) /
                        static_cast<double>(capacity);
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
