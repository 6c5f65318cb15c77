#pragma once

#include <cstdint>

#include "numeric/decimal.h"
#include "numeric/indexer.h"
#include "numeric/number.h"
#include "ops/order/key_codec.h"
#include "runtime/call.h"
#include "runtime/index_array.h"

namespace gpuops {

// These are numbered as in jax_gpuops/_ops/order/statistics.py.
enum class Statistic : uint8_t { kQuantile, kMadStd, kSigmaClip };
enum class Method : uint8_t { kLinear, kLower, kHigher, kMidpoint, kNearest };

// Floats for each slice, such as q or sigma. Host values arrive as the halves of float64s.
class Parameter {
 public:
  Parameter() : indexer_({}, {}) {}
  Parameter(const Buffer& buffer, ShapeView kept);

  GPUOPS_HOST_DEVICE int64_t count() const { return count_; }
  GPUOPS_HOST_DEVICE bool is_traced() const { return type_.is_float(); }

  GPUOPS_HOST_DEVICE double at(int64_t slice, int64_t index = 0) const {
    const int64_t offset = indexer_.offset(slice);
    if (is_traced()) {
      return type_.bytes == 8 ? static_cast<const double*>(data_)[offset + index]
                              : as_decimal(static_cast<const float*>(data_)[offset + index]);
    }
    const uint32_t* halves = static_cast<const uint32_t*>(data_) + offset + 2 * index;
    return std::bit_cast<double>(halves[0] | uint64_t{halves[1]} << 32);
  }

 private:
  const void* data_ = nullptr;
  DType type_ = kFloat32;
  int64_t count_ = 0;
  Indexer indexer_;
};

// A result with one number for each slice, or for each slice and quantile.
struct Output {
  void* data = nullptr;
  DType type = kFloat32;

  GPUOPS_HOST_DEVICE void store_bits(int64_t slot, uint64_t bits) const {
    with_width(type, [&]<class Bits>(Bits) { static_cast<Bits*>(data)[slot] = bits; });
  }

  // Rounds to the nearest float.
  GPUOPS_HOST_DEVICE void store(int64_t slot, double value) const {
    if (type.bytes != 4) return store_any(*this, slot, value);
    static_cast<float*>(data)[slot] = static_cast<float>(value);
  }

 private:
  GPUOPS_OUTLINED static void store_any(Output answers, int64_t slot, double value) {
    answers.store_bits(slot, answers.type.bytes == 8
                                 ? std::bit_cast<uint64_t>(value)
                                 : Format<uint16_t>(answers.type).nearest(value));
  }
};

// What is asked of each slice, and where the answers go.
struct Question {
  Statistic statistic;
  KeyCodec codec;
  int64_t length;  // Of a whole slice, on all devices.
  bool ignore_nan = false;
  // The quantiles, or mad_std.
  Output values;

  Method method = Method::kLinear;
  Parameter q;
  double q_divisor = 1;
  // What derivatives need: the two elements, the second's weight, and the slopes in q of the
  // quantile and of that weight.
  bool with_neighbors = false;
  Output lower_neighbors, upper_neighbors, weights, slopes, weight_slopes;

  Parameter sigma_lower, sigma_upper;
  int64_t most_rounds = 0;  // Zero means no limit.
  bool centers_on_mean = false;
  bool spreads_by_mad = false;
  KeyRange usable = {};
  Output lower_bounds, upper_bounds, means, medians, stds;
  IndexArray counts;

  // The first operand has x's dtype, and the parameters follow. The answers are the first results.
  Question(const Call& call, int64_t slice_length);

  // Each quantile of a slice can be searched for on its own.
  GPUOPS_HOST_DEVICE int64_t tasks_per_slice() const {
    return statistic == Statistic::kQuantile ? q.count() : 1;
  }
};

}  // namespace gpuops
