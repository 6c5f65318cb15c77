#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/interpolate.h"
#include "numeric/key_codec.h"
#include "ops/filter/planes.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"

namespace gpuops {

// The element of one rank in the window around each element.
struct RankFilter {
  // Up to this area, a tile always fits a GPU's shared memory. Beyond it there is a workspace, with
  // room for kWorkspaceTiles tiles of kTileToWindow times the window's area.
  static constexpr int64_t kLargestSharedWindow = 2048;
  static constexpr int64_t kWorkspaceTiles = 256;
  static constexpr int64_t kTileToWindow = 2;

  FilterInput input;
  KeyCodec codec;
  void* result;
  Workspace workspace;
  double percentile;
  bool ignores_nan;
  // Whether the median of an even count is the mean of the two middle elements.
  bool averages;
  // In a window with no NaN.
  int rank;

  explicit RankFilter(const Call& call)
      : input(call),
        codec(input.array.type),
        result(call.result("filtered").data),
        workspace(call),
        percentile(call.parameters().real("percentile")),
        ignores_nan(call.parameters().flag("ignore_nan") && codec.type().is_float()),
        averages(call.parameters().flag("averages")),
        rank(static_cast<int>(call.parameters().integer("rank"))) {
    require(percentile >= 0 && percentile <= 100, "the percentile is out of range");
    require(!averages || (ignores_nan && rank < 0 && percentile == 50),
            "only the median of floats that ignores NaN can average");
    if (rank < 0) rank = percentile_rank(percentile, input.planes.area());
    require(rank < input.planes.area(), "the rank is out of range");
  }

  template <class Key>
  GPUOPS_HOST_DEVICE bool is_nan(Key key) const {
    return codec.type().is_float() && key == static_cast<Key>(codec.last_key());
  }

  // NaNs sort last, so the last rank gives one.
  GPUOPS_HOST_DEVICE int rank_beside(int nans) const {
    const int area = input.planes.area();
    if (nans == 0) return rank;
    return ignores_nan && nans < area ? percentile_rank(percentile, area - nans) : area - 1;
  }

  // Whether the element before that rank's is averaged with it.
  GPUOPS_HOST_DEVICE bool averages_beside(int nans) const {
    const int numbers = input.planes.area() - nans;
    return averages && numbers > 0 && numbers % 2 == 0;
  }

  // The key of the mean of two keys' floats.
  GPUOPS_OUTLINED uint64_t mean(uint64_t lower, uint64_t upper) const {
    const double middle = interpolate(codec.value(lower), codec.value(upper), 0.5);
    return with_width(codec.type(), [&]<class Bits>(Bits) -> uint64_t {
      const Format<Bits> format(codec.type());
      return middle != middle ? codec.last_key() : format.to_key(format.nearest(middle));
    });
  }

  // If so in a full window, then so beside any number of ignored NaNs.
  bool is_extreme() const { return !averages && (rank == 0 || rank == input.planes.area() - 1); }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  // SciPy's rule.
  GPUOPS_OUTLINED static int percentile_rank(double percentile, int count) {
    return std::min(static_cast<int>(count * percentile / 100), count - 1);
  }
};

}  // namespace gpuops
