#pragma once

#include <cstdint>

#include "numeric/number.h"
#include "ops/order/quantile.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/slices.h"

namespace gpuops {

// The quantiles of slices that XLA has sorted. x holds their keys, and `elements` tells how many of
// each slice's count.
struct LookUp {
  QuantileParameters parameters;
  SlicedOperand keys, elements;
  int64_t quantiles;

  explicit LookUp(const Call& call)
      : parameters(QuantileParameters::of(call, product(call.reduced_extents()))),
        keys(call, "x"),
        elements(call, "elements"),
        quantiles(product(call.kept_extents()) * parameters.q.count()) {
    require(elements.exists && !parameters.has_weights, "sorted slices need counts, not weights");
  }

  GPUOPS_HOST_DEVICE void answer(int64_t slot) const {
    const int64_t slice = slot / parameters.q.count();
    const auto key_of = [&, start = keys.start.offset(slice)](int64_t rank) -> uint64_t {
      const int64_t offset = start + keys.element.offset(rank);
      return keys.type.bytes == 8 ? keys.bits_at<uint64_t>(offset) : keys.bits_at<uint32_t>(offset);
    };
    const Number own = Number::at(elements.data, elements.type, elements.start.offset(slice));
    const auto count = static_cast<int64_t>(own.bits);
    const int64_t index = slot % parameters.q.count();
    Quantile(parameters, slice, index, census_of_sorted(parameters.codec, count, key_of))
        .answer(parameters, slice, index, key_of);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
