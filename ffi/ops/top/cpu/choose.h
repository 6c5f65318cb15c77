#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {

// Finds the k highest of some scores. It keeps its memory from one use to the next.
template <class Key>
class Chooser {
 public:
  // Returns their places, in order.
  std::span<const int64_t> choose(std::span<const Key> scores, int64_t k) {
    chosen_.resize(k + 1);
    if (k > 0) vectorized([&] { collect(scores, bisect(scores, k), k); });
    return std::span(chosen_).first(k);
  }

 private:
  // All above `high` are chosen, and the first `quota` from `low` to `high`.
  struct Cut {
    Key low;
    Key high;
    int64_t quota;
  };

  // More scores than this are thinned out as the search goes on.
  static constexpr int64_t kFew = 2048;
  // A narrow counter cannot overflow in so many, and lets a vector hold more.
  static constexpr size_t kCountedAtOnce = 1 << 30;
  static constexpr size_t kRun = 16;

  static int64_t count_from(std::span<const Key> scores, Key least) {
    int64_t total = 0;
    for (size_t first = 0; first < scores.size(); first += kCountedAtOnce) {
      Key count = 0;
      const size_t end = std::min(first + kCountedAtOnce, scores.size());
      for (size_t i = first; i < end; ++i) count += scores[i] >= least;
      total += count;
    }
    return total;
  }

  Cut bisect(std::span<const Key> scores, int64_t k) {
    Cut cut{scores[0], scores[0], k};
    for (const Key score : scores) {
      cut.low = std::min(cut.low, score);
      cut.high = std::max(cut.high, score);
    }
    int64_t above = 0;
    for (int64_t inside = std::ssize(scores); inside > cut.quota && cut.low < cut.high;) {
      if (std::ssize(scores) > std::max(kFew, 8 * inside)) {
        scores = thinned(scores, cut, inside);
        above = 0;
      }
      const Key middle = cut.high - (cut.high - cut.low) / 2;
      const int64_t upper = count_from(scores, middle) - above;
      if (upper >= cut.quota) {
        cut.low = middle;
        inside = upper;
      } else {
        cut = {cut.low, middle - 1, cut.quota - upper};
        above += upper;
        inside -= upper;
      }
    }
    return cut;
  }

  // `scores` may be the last result.
  std::span<const Key> thinned(std::span<const Key> scores, Cut cut, int64_t inside) {
    if (std::ssize(inside_) <= inside) inside_.resize(inside + 1);
    Key* next = inside_.data();
    for (const Key score : scores) {
      *next = score;
      next += score - cut.low <= cut.high - cut.low;
    }
    return std::span(inside_).first(inside);
  }

  void collect(std::span<const Key> scores, Cut cut, int64_t k) {
    int64_t* next = chosen_.data();
    for (size_t first = 0; next != chosen_.data() + k; first += kRun) {
      const size_t end = std::min(first + kRun, scores.size());
      if (end == first + kRun && count_from(scores.subspan(first, kRun), cut.low) == 0) continue;
      for (size_t i = first; i < end; ++i) {
        const bool is_taken = (scores[i] - cut.low <= cut.high - cut.low) & (cut.quota > 0);
        cut.quota -= is_taken;
        *next = static_cast<int64_t>(i);
        next += is_taken | (scores[i] > cut.high);
      }
    }
  }

  std::vector<int64_t> chosen_;
  std::vector<Key> inside_;
};

}  // namespace gpuops::cpu
