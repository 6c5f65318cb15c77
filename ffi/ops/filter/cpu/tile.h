#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/filter/rank_filter.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {

// How the volumes are cut into tiles. Vectors run along a tile's rows, so narrow volumes are
// transposed.
struct Tiling {
  static constexpr int kLanes = 64;

  bool is_transposed;
  WindowAxis axes[kWindowAxes];
  // Of a tile's outputs.
  Sides sides = {1, 1, 1};

  explicit Tiling(const Volumes& volumes)
      : is_transposed(volumes.columns().length <
                      std::min<int64_t>(kLanes / 2, volumes.rows().length)) {
    for (int i = 0; i < kWindowAxes; ++i) axes[in_tile(i)] = volumes.axes[i];
  }

  // The tile's axis for one of the volume's, and the other way round.
  int in_tile(int axis) const { return is_transposed && axis > 0 ? kWindowAxes - axis : axis; }

  // Takes the length that is wanted, or as much of it as a volume has.
  void resize(int axis, int64_t wanted) {
    sides[axis] = static_cast<int>(std::min(wanted, axes[axis].length));
  }

  int keys(int axis) const { return sides[axis] + axes[axis].size - 1; }
  Sides steps() const { return {keys(1) * keys(2), keys(2), 1}; }
  // Along the volume's axes.
  Sides window_steps() const { return {steps()[0], steps()[in_tile(1)], steps()[in_tile(2)]}; }

  int64_t tiles(int axis) const { return ceil_div<int64_t>(axes[axis].length, sides[axis]); }
  int64_t per_volume() const { return tiles(0) * tiles(1) * tiles(2); }
};

// The keys that a box of outputs needs, and room for the outputs' own. Both have the tiling's
// steps, and slack for vectors and networks that run past their end. Keys that no output needs are
// 0.
template <class Bits>
class Tile {
 public:
  static constexpr int kSlackRows = 8;

  Sides sides = {};
  const Sides steps;
  std::vector<Bits> keys;
  std::vector<Bits> outputs;
  bool has_nan = false;

  Tile(const RankFilter& op, const Tiling& tiling)
      : steps(tiling.steps()), op_(op), tiling_(tiling) {
    const int slack = (tiling.axes[1].size > 1) * kSlackRows * steps[1] + Tiling::kLanes;
    keys.resize(size_t{1} * tiling.keys(0) * steps[0] + slack);
    outputs.resize(keys.size());
  }

  int key_count() const { return (needed(0) - 1) * steps[0] + needed(1) * steps[1]; }

  void load(int64_t index) {
    for (int i = kWindowAxes - 1; i >= 0; index /= tiling_.tiles(i--)) {
      corner_[i] = index % tiling_.tiles(i) * tiling_.sides[i];
      sides[i] = static_cast<int>(
          std::min<int64_t>(tiling_.sides[i], tiling_.axes[i].length - corner_[i]));
    }
    volume_ = index;
    if (sides != tiling_.sides) std::fill_n(keys.data(), key_count(), 0);
    for (int layer = 0; layer < needed(0); ++layer) {
      for (int row = 0; row < needed(1); ++row) {
        Indices first = {layer, row, 0};
        for (int i = 0; i < kWindowAxes; ++i) first[i] += corner_[i] - tiling_.axes[i].before;
        load_row(first, keys.data() + layer * steps[0] + row * steps[1]);
      }
    }
    vectorized([&] { has_nan = to_keys(op_.codec, keys.data(), key_count()); });
  }

  void store() const {
    vectorized([&] {
      const Format<Bits> format(op_.codec.type());
      const auto& [layers, rows, columns] = tiling_.axes;
      const int64_t stride = columns.stride;
      const int count = sides[2];
      Bits* first = static_cast<Bits*>(op_.result) + op_.input.volumes.offset(place(corner_));
      for (int line = 0; line < sides[0] * sides[1]; ++line) {
        const int layer = line / sides[1], row = line % sides[1];
        const Bits* from = outputs.data() + layer * steps[0] + row * steps[1];
        Bits* to = first + layer * layers.stride + row * rows.stride;
        if (stride == 1) {
          for (int j = 0; j < count; ++j) to[j] = format.from_key(from[j]);
        } else {
          for (int j = 0; j < count; ++j) to[j * stride] = format.from_key(from[j]);
        }
      }
    });
  }

 private:
  int needed(int axis) const { return sides[axis] + tiling_.axes[axis].size - 1; }

  Place place(Indices at) const {
    return {volume_, {at[0], at[tiling_.in_tile(1)], at[tiling_.in_tile(2)]}};
  }

  void load_row(Indices at, Bits* to) const {
    const auto& [layers, rows, columns] = tiling_.axes;
    const int64_t first = at[2];
    const int count = needed(2);
    const Indices stored = {layers.locate(at[0], layers.mode), rows.locate(at[1], rows.mode), 0};
    int64_t begin = 0, end = 0;
    if (std::min(stored[0], stored[1]) >= 0 && stored[0] < layers.length &&
        stored[1] < rows.length) {
      const Bits* from = op_.input.own<Bits>() + op_.input.volumes.offset(place(stored));
      begin = std::clamp<int64_t>(-first, 0, count);
      end = std::clamp<int64_t>(columns.valid_length() - first, begin, count);
      if (columns.stride == 1) {
        std::copy(from + (first + begin), from + (first + end), to + begin);
      } else {
        for (int64_t j = begin; j < end; ++j) to[j] = from[(first + j) * columns.stride];
      }
    }
    const auto anywhere = [&](int64_t j) {
      return static_cast<Bits>(op_.input.bits_anywhere(place({at[0], at[1], first + j})));
    };
    for (int64_t j = 0; j < begin; ++j) to[j] = anywhere(j);
    for (int64_t j = end; j < count; ++j) to[j] = anywhere(j);
  }

  // Returns whether any is NaN.
  static bool to_keys(KeyCodec codec, Bits* elements, int count) {
    Bits greatest = 0;
    for (int i = 0; i < count; ++i) {
      elements[i] = codec.key<std::common_type_t<Bits, uint32_t>>(elements[i]);
      greatest = std::max(greatest, elements[i]);
    }
    return codec.type().is_float() && greatest == codec.last_key();
  }

  const RankFilter& op_;
  const Tiling& tiling_;
  int64_t volume_ = 0;
  Indices corner_ = {};
};

}  // namespace gpuops::cpu
