#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/ranks.h"
#include "solver/selection.h"

namespace gpuops {

// The ranks of some evenly spaced keys, from one search's histogram. A later search for a rank
// among them can do without that pass. They lie at the `end` of the Selection's table.
class Landmarks {
 public:
  GPUOPS_HOST_DEVICE void reset() { count_ = 0; }
  GPUOPS_HOST_DEVICE int count() const { return count_; }

  // Takes up to `most` from the bins of one window, which so many elements come `before`.
  template <class Team, class Bins>
  GPUOPS_KERNEL void take(const Team& team, const Bins& bins, int64_t before, int most,
                          uint64_t* end) {
    const int bits = bit_width((bins.chunks - 1) / most);
    const int count = ((bins.chunks - 1) >> bits) + 1;
    team.each(count, [&](int i) {
      end[i - count] = bins.chunk_ends[std::min((i + 1) << bits, bins.chunks) - 1];
      if (i != 0) return;
      keys_ = bins.windows.hull();
      before_ = before;
      shift_ = bins.windows.shift + bins.chunk_bits + bits;
      count_ = count;
    });
  }

  // What lies between the two on either side of a rank. Its size is 0 if there are none.
  GPUOPS_HOST_DEVICE Bin around(int64_t rank, const uint64_t* end) const {
    const auto up_to = [&](int i) {
      return before_ + (i < 0 ? 0 : static_cast<int64_t>(end[i - count_]));
    };
    if (count_ < 2 || rank < before_ || rank >= up_to(count_ - 1)) return {};
    const int own = partition_point(count_ - 1, [&](int i) { return up_to(i) <= rank; });
    return {nth_part(keys_, own, shift_), up_to(own - 1), up_to(own) - up_to(own - 1)};
  }

 private:
  KeyRange keys_;
  int64_t before_;
  int shift_;
  int count_;
};

}  // namespace gpuops
