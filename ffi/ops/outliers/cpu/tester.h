#pragma once

#include <array>
#include <cstdint>

#include "ops/outliers/cpu/values.h"
#include "runtime/call.h"
#include "runtime/cpu/parallel.h"
#include "slices/cpu/expansion.h"
#include "slices/cpu/tiling.h"
#include "slices/padding.h"

namespace gpuops::cpu {

// "Is x outside center ± radius?" for the tiles of a call. All threads share it.
struct TiledPredicate {
  enum class Order : uint8_t { kFlat, kByBounds, kByCounts };

  bool flag_nan;
  bool has_keys;
  Tiling tiling;
  // The centers and the radii, as far as they are known for all tiles.
  std::array<Values, 2> all;
  // Whether it does without intervals (direct.h).
  bool is_direct;
  // A tile's shape, with 1 wherever elements share an interval.
  Shape bounds_shape;
  TiledBuffer x;
  TiledBuffer center;
  TiledBuffer radius;
  // From an interval for each of `bounds_shape` to one for each element.
  Expansion ends;

  TiledPredicate(const Call& call, Order order);

  int64_t grain(const ThreadPool& pool) const {
    return tiling.grain(pool, kTaskBytes / x.buffer.type.bytes);
  }
};

// One thread's state, which lasts while its tiles have the same bounds.
class Tester {
 public:
  explicit Tester(const TiledPredicate& predicate, const Padding& padding = {});

  // Gives a 0 or a 1 for each element, and 0 for padding.
  void test(const Tile& tile, uint8_t* flags);

 private:
  int64_t pitch() const;
  std::array<Values, 2> bounds(const Tile& tile, int count);
  template <class Bits>
  void test_intervals(const Tile& tile, const Bits* elements, int64_t ahead, uint8_t* flags);

  const TiledPredicate& predicate_;
  Padding padding_;
  TileReader x_;
  TileReader center_;
  TileReader radius_;
  // Whose intervals these are.
  struct Bounds {
    const void* center;
    const void* radius;
    int size;
  } prepared_{};
  // The low and the high ends as they are found, and as they are expanded.
  Scratch space_;
  const void* ends_[2] = {};
};

}  // namespace gpuops::cpu
