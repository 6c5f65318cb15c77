#pragma once

#include <cstdint>

#include "ops/order/key_codec.h"
#include "ops/order/output.h"
#include "ops/order/slice_floats.h"
#include "runtime/call.h"

namespace gpuops {

enum class Method : uint8_t { kLinear, kLower, kHigher, kMidpoint, kNearest };

inline constexpr Choice<Method> kMethods[] = {{"linear", Method::kLinear},
                                              {"lower", Method::kLower},
                                              {"higher", Method::kHigher},
                                              {"midpoint", Method::kMidpoint},
                                              {"nearest", Method::kNearest}};

// Which quantiles to find in each slice, and where they go.
struct QuantileParameters {
  static constexpr bool kMayClip = false;

  KeyCodec codec;
  int64_t length;  // Of a whole slice, on all devices.
  bool ignore_nan;
  Method method;
  SliceFloats q;
  double q_divisor;
  Output values = {};
  // What derivatives need: the two elements, the second's weight, and the slopes in q of the
  // quantile and of that weight.
  bool with_neighbors = false;
  Output lower_neighbors = {}, upper_neighbors = {}, weights = {}, slopes = {}, weight_slopes = {};

  static QuantileParameters of(const Call& call, int64_t length) {
    const Attributes& given = call.parameters();
    QuantileParameters own{KeyCodec(call.operand("x").type), length,
                           given.flag("ignore_nan"),         given.choice("method", kMethods),
                           SliceFloats(call, "q"),           given.real("q_divisor")};
    const auto output = [&](const char* name) { return Output(call, name, own.q.count()); };
    own.values = output("values");
    own.with_neighbors = given.flag("with_neighbors");
    if (!own.with_neighbors) return own;
    own.lower_neighbors = output("lower_bits");
    own.upper_neighbors = output("upper_bits");
    own.weights = output("weight");
    own.slopes = output("slope");
    own.weight_slopes = output("weight_slope");
    return own;
  }

  // Each quantile of a slice can be searched for on its own.
  GPUOPS_HOST_DEVICE int64_t tasks_per_slice() const { return q.count(); }
};

}  // namespace gpuops
