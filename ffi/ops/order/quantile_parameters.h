#pragma once

#include <cstdint>

#include "numeric/key_codec.h"
#include "ops/order/method.h"
#include "runtime/call.h"
#include "slices/output.h"
#include "slices/slice_numbers.h"

namespace gpuops {

// Which quantiles to find in each slice, and where they go.
struct QuantileParameters {
  static constexpr bool kMayClip = false;
  // The brackets of more quantiles would cost as much as the passes that they save.
  static constexpr int kMostBracketed = 12;

  KeyCodec codec;
  int64_t length;  // Of a whole slice, on all devices.
  bool ignore_nan;
  Method method;
  bool interpolates;
  bool has_weights;
  SliceNumbers q;
  double q_divisor;
  // The results have all slices' first quantile, then all their second, and so on.
  int64_t slices;
  Output values = {};
  // What derivatives need: the two elements, the second's weight, and the slopes in q of the
  // quantile and of that weight.
  bool with_neighbors = false;
  Output lower_neighbors = {}, upper_neighbors = {}, weights = {}, slopes = {}, weight_slopes = {};

  static QuantileParameters of(const Call& call, int64_t length) {
    return of_type(call, call.operand("x").type, length);
  }

  // Without any results.
  static QuantileParameters wanted(const Call& call, DType type, int64_t length) {
    const Attributes& given = call.parameters();
    const Method method = given.choice("method", kMethods);
    QuantileParameters own{KeyCodec(type, given.flag("absolute")),
                           length,
                           given.flag("ignore_nan"),
                           method,
                           !is_discrete(method),
                           !call.operands("weights").empty(),
                           SliceNumbers(call, "q"),
                           given.real("q_divisor"),
                           product(call.kept_extents())};
    require(!own.has_weights || method == Method::kInvertedCdf, "weights need inverted_cdf");
    require(own.q.count() <= INT32_MAX, "there are too many quantiles");
    own.with_neighbors = given.flag("with_neighbors");
    return own;
  }

  static QuantileParameters of_type(const Call& call, DType type, int64_t length) {
    QuantileParameters own = wanted(call, type, length);
    const auto output = [&](const char* name) { return Output(call, name, own.q.count()); };
    own.values = output("values");
    if (!own.with_neighbors) return own;
    own.lower_neighbors = output("lower_bits");
    own.upper_neighbors = output("upper_bits");
    own.weights = output("weight");
    own.slopes = output("slope");
    own.weight_slopes = output("weight_slope");
    return own;
  }

  GPUOPS_HOST_DEVICE bool is_weighted() const { return has_weights; }
  // How many ranks it looks for, and how many brackets it would put around them.
  int64_t ranks() const { return 2 * q.count(); }
  int64_t brackets() const {
    // One histogram tells all about 8-bit keys.
    return has_weights || q.count() > kMostBracketed || codec.type().bytes == 1 ? 0 : q.count();
  }
};

}  // namespace gpuops
