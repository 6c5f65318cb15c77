#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/divisor.h"

namespace gpuops::cpu {

// The runs that some consecutive elements lie in.
struct Runs {
  int64_t length;
  int64_t first;
  int64_t count;
  // How much of the first run lies from the first element on.
  int64_t first_length;

  Runs() = default;
  Runs(const Divisor& run, int64_t start, int64_t element_count)
      : length(run.value()),
        first(run.quotient(start)),
        count(run.quotient(start + element_count - 1) - first + 1),
        first_length(length - run.remainder(start)) {}
};

// Gives each element the value of its run, for runs of at most kLongest. Each run takes whole
// vectors and the next one overwrites the excess, so `of_element` needs kLongest spare places.
// Calls `passing(index)` with the element at which a run begins.
template <int64_t kLongest, int64_t kWidth = 4, class Value>
void spread(Runs runs, const auto* of_run, Value* __restrict of_element, auto passing) {
  if constexpr (kWidth < kLongest) {
    if (runs.length > kWidth)
      return spread<kLongest, 2 * kWidth>(runs, of_run, of_element, passing);
  }
  std::fill_n(of_element, kWidth, Value{of_run[0]});
  for (int64_t run = 1, begin = runs.first_length; run < runs.count; ++run, begin += runs.length) {
    passing(begin);
    std::fill_n(of_element + begin, kWidth, Value{of_run[run]});
  }
}

}  // namespace gpuops::cpu
