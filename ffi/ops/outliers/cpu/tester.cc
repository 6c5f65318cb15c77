#include "ops/outliers/cpu/tester.h"

#include <algorithm>
#include <bit>
#include <string>
#include <type_traits>

#include "numeric/interval.h"
#include "ops/outliers/cpu/direct.h"
#include "ops/outliers/cpu/fill_flags.h"
#include "ops/outliers/cpu/intervals.h"
#include "ops/outliers/predicate.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"
#include "slices/operand.h"

namespace gpuops::cpu {
namespace {

// Bounds that serve more elements than this repay an interval. Narrow elements do so sooner, since
// intervals spare them being widened.
constexpr int64_t kMostUses = 8;
constexpr int64_t kMostNarrowUses = 4;
// An integer center is expanded sooner than an interval's two ends, unless more tiles share those.
constexpr int64_t kMostIntegerTiles = 4;
// So many elements with one interval are tested with it in registers.
constexpr int64_t kLongRun = 256;

Tiling tiling_for(const Call& call, TiledPredicate::Order order) {
  std::vector<const Buffer*> kept;
  if (order == TiledPredicate::Order::kByCounts) kept = {&call.result("counts")};
  if (order == TiledPredicate::Order::kByBounds) {
    kept = {&Operand::bound_buffer(call, "center"), &Operand::bound_buffer(call, "radius")};
  }
  return {call.loop(), Tiling::size_for(call.operand("x").type.bytes), kept};
}

// A bound as a whole. Only if it has one number does it tell which.
Values all_of(const Call& call, const std::string& name) {
  const Operand bound = Operand::bound(call, name, call.loop());
  const bool is_one = bound.indexer.is_constant() && product(call.loop()) > 0;
  return is_one ? Values{nullptr, bound.number(0)} : Values{bound.data, {bound.type, 0}};
}

Shape shape_of_bounds(const Call& call, ShapeView tile) {
  Shape shape(tile.begin(), tile.end());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (Operand::bound_buffer(call, "center").strides[axis] == 0 &&
        Operand::bound_buffer(call, "radius").strides[axis] == 0) {
      shape[axis] = 1;
    }
  }
  return shape;
}

bool suits_direct_test(const Call& call, const Tiling& tiling, Values center, Values radius) {
  const DType type = call.operand("x").type;
  const bool next_tile_shares = std::ranges::all_of(std::array{"center", "radius"}, [&](auto name) {
    return tiling.origins(Operand::bound_buffer(call, name).strides).step() == 0;
  });
  const int64_t tiles = next_tile_shares ? tiling.depth() : 1;
  const int64_t uses = tiling.size() / product(shape_of_bounds(call, tiling.shape())) * tiles;
  if (has_bounds_of_own_type(type, center, radius))
    return tiles <= kMostIntegerTiles && uses < kLongRun;
  return uses <= (type.bytes > 2 ? kMostUses : kMostNarrowUses) && type.fits_double() &&
         has_double_bounds(type, center, radius);
}

// Calls `body(outside)` with OutsideTest, or with what is left of it for this type.
template <class Bits, class Body>
void with_test(DType type, bool flag_nan, Body body) {
  if (!type.is_float()) {
    body([flip = Format<Bits>(type).flip()](Bits x, Bits low, Bits high) {
      const Bits key = x ^ flip;
      return (key < low) | (key > high);
    });
  } else if constexpr (kHasNativeFloat<Bits>) {
    using Float = std::conditional_t<sizeof(Bits) == 4, float, double>;
    with_flag_nan(flag_nan, [&](auto nan_too) {
      body([=](Bits x, Bits low, Bits high) {
        return is_beyond(std::bit_cast<Float>(x), std::bit_cast<Float>(low),
                         std::bit_cast<Float>(high), nan_too);
      });
    });
  } else {
    body(OutsideTest<Bits>(type, flag_nan));
  }
}

}  // namespace

TiledPredicate::TiledPredicate(const Call& call, Order order)
    : flag_nan(call.parameters().flag("flag_nan")),
      has_keys(gpuops::has_keys(call)),
      tiling(tiling_for(call, order)),
      all{all_of(call, "center"), all_of(call, "radius")},
      is_direct(!has_keys && suits_direct_test(call, tiling, all[0], all[1])),
      bounds_shape(is_direct ? Shape(tiling.shape().begin(), tiling.shape().end())
                             : shape_of_bounds(call, tiling.shape())),
      x(call.operand("x"), tiling, tiling.shape()),
      center(Operand::bound_buffer(call, "center"), tiling, bounds_shape),
      radius(Operand::bound_buffer(call, "radius"), tiling, bounds_shape),
      ends(tiling.shape(), dense_strides(bounds_shape), x.buffer.type.bytes) {}

Tester::Tester(const TiledPredicate& predicate, const Padding& padding)
    : predicate_(predicate),
      padding_(padding),
      x_(predicate.x),
      center_(predicate.center),
      radius_(predicate.radius),
      space_(4 * pitch()) {}

int64_t Tester::pitch() const {
  return round_up(predicate_.tiling.size() * predicate_.x.buffer.type.bytes, kSlack) + kSlack;
}

std::array<Values, 2> Tester::bounds(const Tile& tile, int count) {
  auto [center, radius] = predicate_.all;
  if (center.elements != nullptr) center.elements = center_.read(tile, count);
  if (radius.elements != nullptr) radius.elements = radius_.read(tile, count);
  return {center, radius};
}

template <class Bits>
void Tester::test_intervals(const Tile& tile, const Bits* elements, int64_t ahead, uint8_t* flags) {
  const DType type = predicate_.x.buffer.type;
  const Expansion& ends = predicate_.ends;
  const bool has_long_runs = ends.indexer().step() == 0 && ends.indexer().stretch() >= kLongRun;
  const auto part = [&](int which) {
    return reinterpret_cast<Bits*>(space_.as() + which * pitch());
  };
  const Bounds own{predicate_.center.origin(tile), predicate_.radius.origin(tile), tile.size};
  if (own.center != prepared_.center || own.radius != prepared_.radius ||
      own.size > prepared_.size) {
    prepared_ = own;
    const int count = ends.reach(tile.size);
    const auto [center, radius] = bounds(tile, count);
    if (predicate_.has_keys) {
      ends_of_keys(type, center, count, part(0));
      ends_of_keys(type, radius, count, part(1));
    } else {
      find_intervals(type, center, radius, predicate_.flag_nan, count, part(0), part(1));
    }
    for (const int end : {0, 1}) {
      ends_[end] = has_long_runs ? part(end) : ends(part(end), tile.size, part(2 + end));
    }
  }
  const auto* low = static_cast<const Bits*>(ends_[0]);
  const auto* high = static_cast<const Bits*>(ends_[1]);
  with_test<Bits>(type, predicate_.flag_nan, [&](auto outside) {
    // A copy of the whole tile would wait for the last tile's stores.
    vectorized([=, &ends, count = tile.size] {
      if (!has_long_runs) {
        const auto flag = [=](int64_t i) { return outside(elements[i], low[i], high[i]); };
        return fill_flags(count, flags, flag, ahead, elements);
      }
      for_each_stretch(ends.indexer(), 0, count, [=](int64_t done, int64_t size, int64_t at) {
        const auto flag = [=, run = elements + done, low = low[at], high = high[at]](int64_t i) {
          return outside(run[i], low, high);
        };
        fill_flags(size, flags + done, flag, ahead, elements + done);
      });
    });
  });
}

void Tester::test(const Tile& tile, uint8_t* flags) {
  const DType type = predicate_.x.buffer.type;
  const void* elements = x_.read(tile, tile.size);
  const int64_t ahead = predicate_.tiling[tile.index + 1].start - tile.start;
  if (predicate_.is_direct) {
    const auto [center, radius] = bounds(tile, tile.size);
    test_directly({elements, {type, 0}}, center, radius, predicate_.flag_nan, tile.size, ahead,
                  flags);
  } else {
    with_width(type, [&]<class Bits>(Bits) {
      test_intervals(tile, static_cast<const Bits*>(elements), ahead, flags);
    });
  }
  for (int i = 0; padding_.exists() && i < tile.size; ++i) {
    if (flags[i] != 0 && padding_.contains(tile.start + i)) flags[i] = 0;
  }
}

}  // namespace gpuops::cpu
