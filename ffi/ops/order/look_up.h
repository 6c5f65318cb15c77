#pragma once

#include <cstdint>

#include "numeric/number.h"
#include "ops/order/quantile.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "slices/index_array.h"
#include "slices/operand.h"

namespace gpuops {

// The quantiles of sorted slices, in two steps. Between them, the caller fetches the elements from
// wherever they lie. Each slice has so many `elements`, and so many `numbers` among those.
class OfSorted {
 protected:
  QuantileParameters parameters_;
  Operand elements_, numbers_;
  int64_t quantiles_;

  OfSorted(const Call& call, const QuantileParameters& parameters)
      : parameters_(parameters),
        elements_(call.operand("elements"), call.loop()),
        numbers_(call.operand("numbers"), call.loop()),
        quantiles_(parameters.slices * parameters.q.count()) {}

  GPUOPS_HOST_DEVICE Quantile quantile(int64_t slice, int64_t index) const {
    const auto count = [&](const Operand& own) {
      return static_cast<int64_t>(own.number(slice).bits);
    };
    return {parameters_, slice, index, Census::unweighted(count(elements_), count(numbers_))};
  }
};

// The two ranks that each quantile needs.
struct QuantileRanks : OfSorted {
  IndexArray ranks;

  explicit QuantileRanks(const Call& call)
      : OfSorted(call, QuantileParameters::wanted(call, kFloat64, 0)),
        ranks(call.result("ranks"), 0) {}

  GPUOPS_HOST_DEVICE void answer(int64_t slot) const {
    const Ranks own = quantile(slot / parameters_.q.count(), slot % parameters_.q.count()).ranks();
    ranks.store(2 * slot, own[0]), ranks.store(2 * slot + 1, own[1]);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// The quantiles, from the elements of those ranks.
struct LookUp : OfSorted {
  const void* pairs;

  explicit LookUp(const Call& call)
      : OfSorted(call, QuantileParameters::of(call, 0)), pairs(call.operand("x").data) {
    require(call.operand("x").size() == 2 * quantiles_, "each quantile needs two elements");
  }

  GPUOPS_HOST_DEVICE void answer(int64_t slot) const {
    const int64_t slice = slot / parameters_.q.count(), index = slot % parameters_.q.count();
    const KeyCodec& codec = parameters_.codec;
    const Quantile own = quantile(slice, index);
    own.answer(parameters_, slice, index, [&](int64_t rank) -> uint64_t {
      const uint64_t bits = Number::at(pairs, codec.type(), 2 * slot + rank - own.ranks()[0]).bits;
      return codec.type().bytes == 8 ? codec.key(bits) : codec.key(static_cast<uint32_t>(bits));
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
