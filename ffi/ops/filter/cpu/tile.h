#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ops/filter/rank_filter.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {

// How the planes are cut into tiles. Vectors run along a tile's rows, so narrow planes are
// transposed.
struct Tiling {
  static constexpr int kLanes = 64;

  bool is_transposed;
  WindowAxis rows;
  WindowAxis columns;
  // Of a tile's outputs.
  int height = 0;
  int width = 0;

  explicit Tiling(const Planes& planes)
      : is_transposed(planes.columns.length < std::min<int64_t>(kLanes / 2, planes.rows.length)),
        rows(is_transposed ? planes.columns : planes.rows),
        columns(is_transposed ? planes.rows : planes.columns) {}

  // Takes the size that is wanted, or as much of it as a plane has.
  void resize(int64_t wanted_height, int64_t wanted_width) {
    height = static_cast<int>(std::min(wanted_height, rows.length));
    width = static_cast<int>(std::min(wanted_width, columns.length));
  }

  int64_t across() const { return ceil_div<int64_t>(columns.length, width); }
  int64_t per_plane() const { return across() * ceil_div<int64_t>(rows.length, height); }
};

// The keys that a rectangle of outputs needs, and room for the outputs' own. Both have rows `pitch`
// apart, and slack for vectors and networks that run past their end.
template <class Bits>
class Tile {
 public:
  static constexpr int kSlackRows = 8;

  int height = 0;
  int width = 0;
  int pitch = 0;
  std::vector<Bits> keys;
  std::vector<Bits> outputs;
  bool has_nan = false;

  Tile(const RankFilter& op, const Tiling& tiling) : op_(op), tiling_(tiling) {
    const int rows = tiling.height + tiling.rows.size - 1 + (tiling.rows.size > 1) * kSlackRows;
    keys.resize(size_t{1} * rows * (tiling.width + tiling.columns.size - 1) + Tiling::kLanes);
    outputs.resize(keys.size());
  }

  int key_count() const { return (height + tiling_.rows.size - 1) * pitch; }

  void load(int64_t index) {
    const WindowAxis& rows = tiling_.rows;
    const WindowAxis& columns = tiling_.columns;
    plane_ = index / tiling_.per_plane();
    top_ = index % tiling_.per_plane() / tiling_.across() * tiling_.height;
    left_ = index % tiling_.across() * tiling_.width;
    height = static_cast<int>(std::min<int64_t>(tiling_.height, rows.length - top_));
    width = static_cast<int>(std::min<int64_t>(tiling_.width, columns.length - left_));
    pitch = width + columns.size - 1;
    for (int i = 0; i < height + rows.size - 1; ++i) {
      load_row(top_ - rows.before() + i, left_ - columns.before(), keys.data() + i * pitch);
    }
    vectorized([&] { has_nan = to_keys(op_.codec, keys.data(), key_count()); });
  }

  void store() const {
    vectorized([&] {
      const Format<Bits> format(op_.codec.type());
      const int64_t stride = tiling_.columns.stride;
      const int count = width;
      for (int i = 0; i < height; ++i) {
        const Bits* from = outputs.data() + i * pitch;
        Bits* to = static_cast<Bits*>(op_.result) + op_.input.planes.offset(place(top_ + i, left_));
        if (stride == 1) {
          for (int j = 0; j < count; ++j) to[j] = format.from_key(from[j]);
        } else {
          for (int j = 0; j < count; ++j) to[j * stride] = format.from_key(from[j]);
        }
      }
    });
  }

 private:
  Place place(int64_t row, int64_t column) const {
    return tiling_.is_transposed ? Place{plane_, column, row} : Place{plane_, row, column};
  }

  void load_row(int64_t row, int64_t first, Bits* to) const {
    const WindowAxis& columns = tiling_.columns;
    const Mode mode = op_.input.planes.mode;
    const int64_t stored = tiling_.rows.locate(row, mode);
    const auto anywhere = [&](int64_t j) {
      return static_cast<Bits>(op_.input.bits_anywhere(place(row, first + j)));
    };
    if (stored == kBeyond || stored >= tiling_.rows.length) {
      for (int j = 0; j < pitch; ++j) to[j] = anywhere(j);
      return;
    }
    const Bits* from = op_.input.own<Bits>() + op_.input.planes.offset(place(stored, 0));
    const int64_t begin = std::clamp<int64_t>(-first, 0, pitch);
    const int64_t end = std::clamp<int64_t>(columns.valid_length() - first, begin, pitch);
    if (columns.stride == 1) {
      std::copy(from + (first + begin), from + (first + end), to + begin);
    } else {
      for (int64_t j = begin; j < end; ++j) to[j] = from[(first + j) * columns.stride];
    }
    for (int64_t j = 0; j < begin; ++j) to[j] = anywhere(j);
    for (int64_t j = end; j < pitch; ++j) to[j] = anywhere(j);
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
  int64_t plane_ = 0;
  int64_t top_ = 0;
  int64_t left_ = 0;
};

}  // namespace gpuops::cpu
