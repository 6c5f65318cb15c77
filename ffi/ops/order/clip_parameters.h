#pragma once

#include <cstdint>
#include <limits>

#include "numeric/key_codec.h"
#include "runtime/call.h"
#include "slices/index_array.h"
#include "slices/output.h"
#include "slices/slice_numbers.h"

namespace gpuops {

enum class Center : uint8_t { kMedian, kMean };
enum class Spread : uint8_t { kStd, kMadStd };

inline constexpr Choice<Center> kCenters[] = {{"median", Center::kMedian}, {"mean", Center::kMean}};
inline constexpr Choice<Spread> kSpreads[] = {{"std", Spread::kStd}, {"mad_std", Spread::kMadStd}};

// How to clip each slice, and where the results go. mad_std is a clip's first spread, and no more.
struct ClipParameters {
  static constexpr bool kMayClip = true;

  KeyCodec codec;
  int64_t length;  // Of a whole slice, on all devices.
  KeyRange usable;
  bool clips = false;
  bool ignore_nan = true;
  bool centers_on_mean = false;
  bool spreads_by_mad = true;
  // Whether the last bounds apply to all the data, so that a rejected value can return.
  bool readmits = true;
  int64_t most_rounds = 0;  // Zero means no limit.
  int64_t std_ddof = 0;
  SliceNumbers sigma_lower = {}, sigma_upper = {};
  Output lower_bounds = {}, upper_bounds = {}, means = {}, medians = {}, stds = {};
  IndexArray counts = {};
  // The ends of the keys that a mask keeps, if one is wanted.
  Output low_keys = {}, high_keys = {};

  static ClipParameters of_mad_std(const Call& call, int64_t length) {
    const KeyCodec codec(call.operand("x").type);
    ClipParameters own{codec, length, codec.between(-kInfinity, kInfinity)};
    own.ignore_nan = call.parameters().flag("ignore_nan");
    own.stds = Output(call, "std");
    return own;
  }

  static ClipParameters of_sigma_clip(const Call& call, int64_t length) {
    constexpr double kLargest = std::numeric_limits<double>::max();
    const Attributes& given = call.parameters();
    const KeyCodec codec(call.operand("x").type);
    ClipParameters own{codec, length, codec.between(-kLargest, kLargest)};
    own.clips = true;
    own.centers_on_mean = given.choice("cenfunc", kCenters) == Center::kMean;
    own.spreads_by_mad = given.choice("stdfunc", kSpreads) == Spread::kMadStd;
    own.readmits = given.flag("readmits");
    own.std_ddof = given.integer("std_ddof");
    own.most_rounds = given.integer("most_rounds");
    own.sigma_lower = SliceNumbers(call, "sigma_lower");
    own.sigma_upper = SliceNumbers(call, "sigma_upper");
    own.lower_bounds = Output(call, "lower");
    own.upper_bounds = Output(call, "upper");
    own.means = Output(call, "mean");
    own.medians = Output(call, "median");
    own.stds = Output(call, "std");
    own.counts = IndexArray(call.result("count"), length);
    require(call.result("count").size() == product(call.kept_extents()),
            "each slice needs one count");
    if (given.flag("with_mask")) {
      own.low_keys = Output(call, "low");
      own.high_keys = Output(call, "high");
    }
    return own;
  }

  GPUOPS_HOST_DEVICE Interval<double> sigmas(int64_t slice) const {
    return {sigma_lower.at(slice), sigma_upper.at(slice)};
  }

  GPUOPS_HOST_DEVICE static bool is_weighted() { return false; }
  // Whether one histogram will do (byte_counts.h).
  GPUOPS_HOST_DEVICE bool counts_bytes() const {
    return codec.type().bytes == 1 && !codec.type().is_float() && !spreads_by_mad;
  }
  // How many ranks it looks for at once, and about how many brackets their candidates would fill.
  static int64_t ranks() { return 4; }
  int64_t brackets() const { return 1 + clips + spreads_by_mad; }
};

}  // namespace gpuops
