// One RankSet goes to and fro through a tile, so that each step moves its window by one.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "collective/cpu/radix_sort.h"
#include "ops/filter/cpu/tile.h"
#include "ops/filter/rank_set.h"

namespace gpuops::cpu {

template <class Bits>
class SlidingRanks {
 public:
  SlidingRanks(const RankFilter& op, const Tiling& tiling) : op_(op), tiling_(tiling) {}

  void filter(Tile<Bits>& tile) {
    sort(tile.keys.data(), tile.key_count());
    if (ways_[0].lines.empty()) find_ways();
    for (Way& way : ways_) way.outputs = tile.sides[tiling_.in_tile(way.axis)];
    words_.resize(rank_word_count(tile.key_count()));
    vectorized([&] {
      op_.statistic < RankFilter::Statistic::kMadStd
          ? slide<1>(tile.key_count(), tile.outputs.data())
          : slide<3>(tile.key_count(), tile.outputs.data());
    });
  }

 private:
  using Key = std::common_type_t<Bits, uint32_t>;

  // Along one of the window's axes.
  struct Way {
    int axis;
    int step;
    int outputs;
    std::vector<TapLine> lines;
  };

  // The window slides most along the first, where the fewest keys change.
  void find_ways() {
    const Footprint& footprint = op_.footprint();
    const Sides steps = tiling_.window_steps();
    for (int axis = 0; axis < kWindowAxes; ++axis) {
      ways_[axis].axis = axis, ways_[axis].step = steps[axis];
      for (int cell = 0; cell < footprint.cells(); ++cell) {
        const int length = footprint.line_length(cell, axis);
        const int first = footprint.position(cell, steps);
        if (length > 0) ways_[axis].lines.push_back({first, first + length * steps[axis]});
      }
    }
    std::ranges::sort(ways_, {}, [](const Way& own) { return own.lines.size(); });
  }

  void sort(const Bits* keys, int count) {
    sorted_.resize(count);
    ranks_.resize(count);
    for (int i = 0; i < count; ++i) sorted_[i] = {keys[i], i};
    radix_sort(sorted_, spare_);
    for (int i = 0; i < count; ++i) ranks_[sorted_[i].second] = i;
    for (numbers_ = count; numbers_ > 0 && op_.is_nan(sorted_[numbers_ - 1].first);) --numbers_;
  }

  template <int kCursors>
  void slide(int count, Bits* outputs) {
    RankSet<kCursors> members(words_.data(), 1, count, numbers_);
    const uint32_t* ranks = ranks_.data();
    const auto& [along, across, down] = ways_;
    for (const TapLine line : along.lines) {
      for (int i = line.first; i < line.end; i += along.step) members.toggle(ranks[i], 1);
    }
    int corner = 0;
    const auto move = [&](const Way& way, int direction) {
      const uint32_t* own = ranks + corner - (direction < 0 ? way.step : 0);
      for (const TapLine line : way.lines) {
        members.toggle(own[line.first], -direction);
        members.toggle(own[line.end], direction);
      }
      corner += direction * way.step;
    };
    const auto key_of = [&](int rank, Near near) -> Key {
      return sorted_[members.find(rank, static_cast<int>(near))].first;
    };
    int hint = op_.taps() / 4;
    for (int line = 0; line < across.outputs * down.outputs; ++line) {
      if (line % across.outputs != 0) {
        move(across, line / across.outputs % 2 == 0 ? 1 : -1);
      } else if (line > 0) {
        move(down, 1);
      }
      for (int i = 0; i < along.outputs; ++i) {
        if (i > 0) move(along, line % 2 == 0 ? 1 : -1);
        outputs[corner] = op_.finish<Key>(members.nans(), key_of, hint);
      }
    }
  }

  const RankFilter& op_;
  const Tiling& tiling_;
  Way ways_[kWindowAxes] = {};
  // Keys, with their positions in the tile.
  std::vector<std::pair<Bits, uint32_t>> sorted_, spare_;
  std::vector<uint32_t> ranks_;
  std::vector<uint32_t> words_;
  // How many of the keys are not NaN.
  uint32_t numbers_ = 0;
};

}  // namespace gpuops::cpu
