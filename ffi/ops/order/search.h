#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// One rank, or two that are next to each other.
struct Ranks {
  int64_t first;
  int gap;

  GPUOPS_HOST_DEVICE static Ranks middle(int64_t below, int64_t count) {
    return {below + (count - 1) / 2, static_cast<int>(1 - count % 2)};
  }
};

// Radix selection. Each pass counts the keys of a window into bins, and the bin that holds the
// ranks becomes the next window. Once the first rank is the last of its bin, one pass that finds
// the keys on either side of that bin's end replaces all the rest.
struct Search {
  enum class Stage : uint8_t { kDone, kCount, kSplit };
  static constexpr int kWholeSlice = -1;

  // The bin that holds a rank, and the number of keys before it and in it.
  struct Place {
    int bin;
    int64_t before;
    int64_t size;
  };

  // The window, and in the end the keys of the two ranks.
  uint64_t low;
  uint64_t high;
  Ranks ranks;  // Counted from the start of the window.
  int store;    // Which store has all the keys in the window.
  Stage stage;

  GPUOPS_HOST_DEVICE static Search within(uint64_t low, uint64_t high, Ranks ranks,
                                          int store = kWholeSlice) {
    return {low, high, ranks, store, low == high ? Stage::kDone : Stage::kCount};
  }
  GPUOPS_HOST_DEVICE static Search found(uint64_t key) { return within(key, key, {}); }
  // For two ranks, of which the first is that of the last key up to `key`.
  GPUOPS_HOST_DEVICE static Search around(uint64_t key) {
    return {key, key, {0, 1}, kWholeSlice, Stage::kSplit};
  }

  GPUOPS_HOST_DEVICE bool is_done() const { return stage == Stage::kDone; }

  // A key in the window goes to bin `(key - low) >> shift`, of 2^bin_bits.
  GPUOPS_HOST_DEVICE int shift(int bin_bits) const {
#ifdef __CUDA_ARCH__
    const int width = 64 - __clzll(high - low);
#else
    const int width = static_cast<int>(std::bit_width(high - low));
#endif
    return std::max(width - bin_bits, 0);
  }

  GPUOPS_HOST_DEVICE void narrow(int bin_bits, Place first, int second_bin, bool may_split) {
    const int bits = shift(bin_bits);
    const uint64_t start = low + (static_cast<uint64_t>(first.bin) << bits);
    if (bits == 0) {
      high = low + second_bin;
      stage = Stage::kDone;
    } else {
      high = start + std::min(high - start, (uint64_t{1} << bits) - 1);
      ranks.first -= first.before;
      if (may_split && ranks.first == first.size - 1) stage = Stage::kSplit;
    }
    low = start;
  }

  // Narrows by reading the bins in order.
  template <class Count>
  GPUOPS_HOST_DEVICE void narrow(int bin_bits, const Count* bins, bool may_split) {
    const int last = (1 << bin_bits) - 1;
    const auto place_of = [&](int64_t rank, Place place) {
      while (place.before + place.size <= rank && place.bin < last) {
        place = {place.bin + 1, place.before + place.size,
                 static_cast<int64_t>(bins[place.bin + 1])};
      }
      return place;
    };
    const Place first = place_of(ranks.first, {-1, 0, 0});
    narrow(bin_bits, first, place_of(ranks.first + ranks.gap, first).bin, may_split);
  }

  // Takes the largest key up to `high`, and the smallest after it.
  GPUOPS_HOST_DEVICE void split(uint64_t before, uint64_t after) {
    low = before;
    high = ranks.gap == 0 ? before : after;
    stage = Stage::kDone;
  }
};

}  // namespace gpuops
