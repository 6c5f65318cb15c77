#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/filter/planes.h"
#include "ops/order/key_codec.h"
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
  // In a window with no NaN.
  int rank;

  explicit RankFilter(const Call& call)
      : input(call),
        codec(input.array.type),
        result(call.result("filtered").data),
        workspace(call),
        percentile(call.parameters().real("percentile")),
        ignores_nan(call.parameters().flag("ignore_nan") && codec.type().is_float()),
        rank(static_cast<int>(call.parameters().integer("rank"))) {
    require(percentile >= 0 && percentile <= 100, "the percentile is out of range");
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

  // If so in a full window, then so beside any number of ignored NaNs.
  bool is_extreme() const { return rank == 0 || rank == input.planes.area() - 1; }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  // SciPy's rule.
  GPUOPS_OUTLINED static int percentile_rank(double percentile, int count) {
    return std::min(static_cast<int>(count * percentile / 100), count - 1);
  }
};

}  // namespace gpuops
