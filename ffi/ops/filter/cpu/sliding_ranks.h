// Sorts a tile once. A window is then a set of ranks, which changes little from one output to the
// next, and a cursor follows the wanted one.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

#include "collective/cpu/radix_sort.h"
#include "ops/filter/cpu/tile.h"

namespace gpuops::cpu {

template <class Bits>
class SlidingRanks {
 public:
  SlidingRanks(const RankFilter& op, const Tiling& tiling) : op_(op), tiling_(tiling) {}

  void filter(Tile<Bits>& tile) {
    sort(tile.keys.data(), tile.key_count());
    // The window slides along its longer side, so that the fewest keys change.
    Direction along{tile.width, tiling_.columns.size, 1};
    Direction across{tile.height, tiling_.rows.size, tile.pitch};
    if (along.size < across.size) std::swap(along, across);
    members_.assign(tile.key_count() / kWordBits + 1, 0);
    vectorized([&] { slide(along, across, tile.outputs.data()); });
  }

 private:
  static constexpr uint32_t kWordBits = 64;

  struct Direction {
    int outputs;
    int size;
    int step;
  };

  void sort(const Bits* keys, int count) {
    sorted_.resize(count);
    ranks_.resize(count);
    for (int i = 0; i < count; ++i) sorted_[i] = {keys[i], i};
    radix_sort(sorted_, spare_);
    for (int i = 0; i < count; ++i) ranks_[sorted_[i].second] = i;
    for (numbers_ = count; numbers_ > 0 && op_.is_nan(sorted_[numbers_ - 1].first);) --numbers_;
  }

  // Goes to and fro, so that each step moves the window by one.
  void slide(Direction along, Direction across, Bits* outputs) {
    uint64_t* members = members_.data();
    const uint32_t* ranks = ranks_.data();
    const uint32_t numbers = numbers_;
    // The cursor is a word of the set, with `below` members in the words before it.
    uint32_t cursor = 0;
    int below = 0;
    int nans = 0;
    const auto toggle = [&](int first, Direction line, int change) {
      for (int i = 0; i < line.size; ++i) {
        const uint32_t rank = ranks[first + i * line.step];
        members[rank / kWordBits] ^= uint64_t{1} << rank % kWordBits;
        below += change * (rank / kWordBits < cursor);
        nans += change * (rank >= numbers);
      }
    };
    int corner = 0;
    const auto move = [&](Direction way, Direction side, bool forward) {
      const int first = forward ? corner : corner - way.step;
      toggle(first, side, forward ? -1 : 1);
      toggle(first + way.size * way.step, side, forward ? 1 : -1);
      corner += forward ? way.step : -way.step;
    };
    const auto key_of = [&](int wanted) {
      while (below > wanted) below -= std::popcount(members[--cursor]);
      while (below + std::popcount(members[cursor]) <= wanted) {
        below += std::popcount(members[cursor++]);
      }
      uint64_t word = members[cursor];
      for (int skipped = below; skipped < wanted; ++skipped) word &= word - 1;
      return sorted_[cursor * kWordBits + std::countr_zero(word)].first;
    };
    for (int i = 0; i < across.size; ++i) toggle(i * across.step, along, 1);
    for (int line = 0; line < across.outputs; ++line) {
      if (line > 0) move(across, along, true);
      for (int i = 0; i < along.outputs; ++i) {
        if (i > 0) move(along, across, line % 2 == 0);
        if (nans > 0 && !op_.ignores_nan) {
          outputs[corner] = sorted_.back().first;
          continue;
        }
        const int rank = op_.rank_beside(nans);
        const Bits key = key_of(rank);
        outputs[corner] = op_.averages_beside(nans) ? op_.mean(key_of(rank - 1), key) : key;
      }
    }
  }

  const RankFilter& op_;
  const Tiling& tiling_;
  // Keys, with their positions in the tile.
  std::vector<std::pair<Bits, uint32_t>> sorted_, spare_;
  std::vector<uint32_t> ranks_;
  std::vector<uint64_t> members_;
  // How many of the keys are not NaN.
  uint32_t numbers_ = 0;
};

}  // namespace gpuops::cpu
