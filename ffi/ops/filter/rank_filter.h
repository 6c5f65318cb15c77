#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numeric/interpolate.h"
#include "numeric/key_codec.h"
#include "ops/filter/statistics.h"
#include "ops/filter/volumes.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"

namespace gpuops {

// An order statistic of the window around each element.
struct RankFilter {
  // All but an element are for floats. The Deviants are for the derivative of a mad_std.
  enum class Statistic : uint8_t { kElement, kQuantile, kMadStd, kLowerDeviant, kUpperDeviant };
  static constexpr Choice<Statistic> kStatistics[] = {{"element", Statistic::kElement},
                                                      {"quantile", Statistic::kQuantile},
                                                      {"mad_std", Statistic::kMadStd},
                                                      {"lower_deviant", Statistic::kLowerDeviant},
                                                      {"upper_deviant", Statistic::kUpperDeviant}};

  // Up to so many cells, a tile always fits a GPU's shared memory. Beyond them there is a
  // workspace, with room for kWorkspaceTiles tiles of kTileToWindow times the window's cells.
  static constexpr int64_t kLargestSharedWindow = 2048;
  static constexpr int64_t kWorkspaceTiles = 256;
  static constexpr int64_t kTileToWindow = 2;

  FilterInput input;
  KeyCodec codec;
  void* result;
  Workspace workspace;
  Statistic statistic;
  WindowQuantile quantile;
  double percentile;
  bool ignores_nan;
  // In a window with no NaN: an element's, or the one above a quantile that lies between two.
  int rank;

  explicit RankFilter(const Call& call)
      : input(call),
        codec(input.array.type),
        result(call.result("filtered").data),
        workspace(call),
        statistic(call.parameters().choice("statistic", kStatistics)),
        quantile(call.parameters()),
        percentile(call.parameters().real("percentile")),
        ignores_nan(call.parameters().flag("ignore_nan") && codec.type().is_float()),
        rank(static_cast<int>(call.parameters().integer("rank"))) {
    require(percentile >= 0 && percentile <= 100, "the percentile is out of range");
    require(statistic == Statistic::kElement || codec.type().is_float(),
            "only floats have this statistic");
    if (rank < 0) rank = percentile_rank(percentile, taps());
    if (statistic == Statistic::kQuantile) {
      rank = quantile.among(taps()).rank + (quantile.among(taps()).weight > 0);
    }
    require(rank < taps(), "the rank is out of range");
  }

  GPUOPS_HOST_DEVICE const Footprint& footprint() const { return input.volumes.footprint; }
  GPUOPS_HOST_DEVICE int taps() const { return footprint().taps; }

  template <class Key>
  GPUOPS_HOST_DEVICE bool is_nan(Key key) const {
    return codec.type().is_float() && key == static_cast<Key>(codec.last_key());
  }

  // Of an element, or of the upper middle one. NaNs sort last, so the last rank gives one.
  GPUOPS_HOST_DEVICE int rank_beside(int nans) const {
    if (nans == 0) return rank;
    return ignores_nan && nans < taps() ? percentile_rank(percentile, taps() - nans) : taps() - 1;
  }

  // The key of a window's result. `key_of(rank, near)` gives those of its elements, and `hint` is
  // kept from one window to the next.
  template <class Key, class KeyOf>
  GPUOPS_KERNEL Key finish(int nans, KeyOf key_of, int& hint) const {
    const int count = taps() - nans;
    const auto nan = static_cast<Key>(codec.last_key());
    if (count < quantile.least_count || (nans > 0 && !ignores_nan)) return nan;
    if (statistic == Statistic::kElement) return key_of(rank_beside(nans), Near::kMiddle);
    if (statistic == Statistic::kQuantile) {
      const auto [lower, weight] = quantile.among(count);
      const Key key = key_of(lower, Near::kMiddle);
      return weight == 0 ? key
                         : static_cast<Key>(between(key, key_of(lower + 1, Near::kMiddle), weight));
    }
    const Deviants<Key> own(codec, count, key_of, hint);
    if (!is_finite(own.median)) return nan;
    if (statistic != Statistic::kMadStd) {
      return statistic == Statistic::kLowerDeviant ? own.lower : own.upper;
    }
    const auto distance = [&](Key key) { return std::fabs(codec.value(key) - own.median); };
    return nearest(kMadToStd * interpolate(distance(own.lower), distance(own.upper), 0.5));
  }

  // The key of the float that lies a part of the way between two keys' floats.
  GPUOPS_OUTLINED uint64_t between(uint64_t lower, uint64_t upper, double weight) const {
    return nearest(interpolate(codec.value(lower), codec.value(upper), weight));
  }

  // Whether it is the median that averages the middle elements of an even count.
  GPUOPS_HOST_DEVICE bool averages() const {
    return statistic == Statistic::kQuantile && quantile.q == 0.5 && percentile == 50 &&
           quantile.method == WindowQuantile::Method::kLinear && quantile.least_count == 1;
  }

  // Whether a window with no NaN gives the element of `rank`.
  bool picks_rank() const {
    const bool is_whole = statistic == Statistic::kQuantile && quantile.among(taps()).weight == 0;
    return (statistic == Statistic::kElement || is_whole) && quantile.least_count <= taps();
  }

  // If so in a full box, then so beside any number of ignored NaNs.
  bool is_extreme_of_box() const {
    return statistic == Statistic::kElement && footprint().is_box() &&
           (rank == 0 || rank == taps() - 1);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  // SciPy's rule.
  GPUOPS_OUTLINED static int percentile_rank(double percentile, int count) {
    return std::min(static_cast<int>(count * percentile / 100), count - 1);
  }

  GPUOPS_OUTLINED uint64_t nearest(double value) const {
    return with_width(codec.type(), [&]<class Bits>(Bits) -> uint64_t {
      const Format<Bits> format(codec.type());
      return value != value ? codec.last_key() : format.to_key(format.nearest(value));
    });
  }
};

}  // namespace gpuops
