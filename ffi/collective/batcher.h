#pragma once

namespace gpuops {

// Batcher's odd-even merge sort: `exchange(i, j)` must put the smaller key at i.
template <class Exchange>
constexpr void for_each_comparator(int length, Exchange exchange) {
  for (int run = 1; run < length; run *= 2) {
    for (int distance = run; distance > 0; distance /= 2) {
      for (int i = distance % run; i + distance < length; ++i) {
        const bool leads = (i - distance % run) / distance % 2 == 0;
        if (leads && i / (2 * run) == (i + distance) / (2 * run)) exchange(i, i + distance);
      }
    }
  }
}

}  // namespace gpuops
