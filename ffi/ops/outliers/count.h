#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/outliers/predicate.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "slices/index_array.h"
#include "slices/padding.h"

namespace gpuops {

// The result of a count, in a slicing that gives each slice one counter.
struct Counters {
  int64_t size;
  // Whether no two slices share one.
  bool are_distinct;
  IndexArray array;
  Divisor length;   // Of a slice.
  Indexer indexer;  // Indexed by slice.

  Counters(const Buffer& buffer, const Slicing& slicing)
      : size(buffer.size()),
        are_distinct(size == product(slicing.kept)),
        array(buffer, slicing.size() / std::max<int64_t>(size, 1)),
        length(slicing.length),
        indexer(slicing.kept, buffer.strides) {}
};

// The number of elements outside center ± radius, along the dimensions that the result lacks.
struct Count {
  const Call& call;
  const Buffer& counts;
  Padding padding;

  explicit Count(const Call& call) : call(call), counts(call.result("counts")), padding(call) {}

  Slicings slicings_of_counts() const {
    const Buffer* const buffers[] = {&counts};
    return {call.loop(), buffers};
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
