#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "numeric/key_codec.h"
#include "numeric/ranks.h"
#include "solver/budget.h"
#include "solver/team.h"

namespace gpuops {

// Some keys, with the number of elements before them and among them.
struct Bin {
  KeyRange keys;
  int64_t before;
  int64_t size;
};

// Of a range that is cut into parts of 2^shift keys.
GPUOPS_HOST_DEVICE KeyRange nth_part(KeyRange range, int index, int shift) {
  const uint64_t low = range.low + (static_cast<uint64_t>(index) << shift);
  return {low, low + std::min(range.high - low, (uint64_t{1} << shift) - 1)};
}

// The ranges of keys that a pass is about, in order, and their bins.
struct Windows {
  const KeyRange* ranges;
  // The ends of the ranges, as a complete binary tree in breadth-first order, from index 1. Unlike
  // a bisection's, its first levels fall into different banks of shared memory.
  const void* tree;
  int count;
  int height;
  int bin_bits;  // Of each.
  int shift;

  GPUOPS_HOST_DEVICE KeyRange hull() const { return {ranges[0].low, ranges[count - 1].high}; }
  GPUOPS_HOST_DEVICE int bins() const { return count << bin_bits; }

  // Takes a key from node 1 to a leaf in `height` steps.
  template <class Key>
  GPUOPS_HOST_DEVICE int descend(int node, Key key) const {
    return 2 * node + (key > static_cast<const Key*>(tree)[node]);
  }

  // Negative if the key is in no window.
  template <class Key>
  GPUOPS_HOST_DEVICE int bin_at_leaf(int leaf, Key key) const {
    return bin_in(leaf - (1 << height), key);
  }

  template <class Key>
  GPUOPS_HOST_DEVICE int bin_in(int window, Key key) const {
    const auto low = static_cast<Key>(ranges[window].low);
    const bool inside = (key >= low) & (key <= static_cast<Key>(ranges[window].high));
    return inside ? (window << bin_bits) + static_cast<int>((key - low) >> shift) : -1;
  }

  GPUOPS_HOST_DEVICE KeyRange keys_of(int bin) const {
    return nth_part(ranges[bin >> bin_bits], bin & ((1 << bin_bits) - 1), shift);
  }
};

// The running totals of a histogram, in chunks of 2^chunk_bits bins.
template <class SizeOf>
struct CumulativeBins {
  SizeOf size_of;
  Windows windows;
  const uint64_t* chunk_ends;
  int chunks;
  int chunk_bits;

  GPUOPS_KERNEL int64_t total() const { return static_cast<int64_t>(chunk_ends[chunks - 1]); }

  // The bin that holds a position below the total.
  GPUOPS_KERNEL Bin locate(int64_t position) const {
    const int chunk = partition_point(
        chunks - 1, [&](int i) { return chunk_ends[i] <= static_cast<uint64_t>(position); });
    auto before = static_cast<int64_t>(chunk == 0 ? 0 : chunk_ends[chunk - 1]);
    int bin = chunk << chunk_bits;
    int64_t size = size_of(bin);
    GPUOPS_ROLLED
    while (before + size <= position && bin + 1 < windows.bins()) {
      before += size;
      size = size_of(++bin);
    }
    return {windows.keys_of(bin), before, size};
  }
};

template <class Team, class SizeOf>
GPUOPS_KERNEL CumulativeBins<SizeOf> accumulate(const Team& team, const Windows& windows, bool wide,
                                                SizeOf size_of) {
  const int bins = windows.bins();
  const int chunk_bits = bit_width((bins - 1) >> (bit_width(team.chunks(bins)) - 1));
  const int last = (1 << chunk_bits) - 1;
  const int chunks = (bins + last) >> chunk_bits;
  const uint64_t* ends = team.accumulate(chunks, wide, [&](int chunk) {
    uint64_t size = 0;
    for (int i = 0; i <= last; ++i) {
      // Each chunk starts elsewhere, so that neighbouring threads read different banks.
      const int bin = (chunk << chunk_bits) + ((chunk + i) & last);
      if (bin < bins) size += size_of(bin);
    }
    return size;
  });
  return {size_of, windows, ends, chunks, chunk_bits};
}

// Radix selection of many ranks at once. Each pass counts the keys of some windows into bins, and
// the bins that hold a rank become the next windows. Once those hold few keys, one pass can gather
// them into a *table*, which is then sorted.
//
// Its arrays lie right behind it, so it can be saved and restored as bytes.
class alignas(16) Selection {
 public:
  struct Target {
    int64_t position;  // Among the elements of all the windows.
    Bin bin;           // The last that held it.
  };

  static constexpr int kBytesPerTarget = sizeof(Target) + sizeof(KeyRange) + 2 * sizeof(uint64_t);

  GPUOPS_HOST_DEVICE static int array_bytes(const Budget& budget) {
    return budget.targets * kBytesPerTarget + round_up(budget.table, 2) * int{sizeof(uint64_t)};
  }

  GPUOPS_HOST_DEVICE Windows windows() const {
    return {ranges(), tree(), windows_, height_, bits_each_, shift_};
  }
  GPUOPS_HOST_DEVICE uint64_t* table() const { return array<uint64_t>(kBytesPerTarget); }

  GPUOPS_HOST_DEVICE int targets() const { return targets_; }
  GPUOPS_HOST_DEVICE const Bin& bin_of_rank(int64_t rank) const {
    const auto own = static_cast<uint64_t>(rank);
    return target(partition_point(targets_ - 1, [&](int i) { return ranks()[i] < own; })).bin;
  }

  // How many elements the windows hold, and the most in any that has several keys.
  GPUOPS_HOST_DEVICE int64_t inside() const { return inside_; }
  GPUOPS_HOST_DEVICE int64_t most_unresolved() const { return most_unresolved_; }
  GPUOPS_HOST_DEVICE bool is_next_pass_last() const { return shift_ == 0; }

  // These are for one thread.

  GPUOPS_HOST_DEVICE void reset(const Budget& budget) {
    capacity_ = budget.targets;
    bin_bits_ = budget.bin_bits;
  }

  GPUOPS_HOST_DEVICE void start(KeyRange window) {
    ranges()[0] = window;
    set_windows(1, window.high - window.low);
  }

  // The targets must come in order. A position is a rank, less the elements before the windows.
  GPUOPS_HOST_DEVICE void aim(Ranks given, int64_t before) {
    targets_ = 2;
    for (int i = 0; i < 2; ++i) {
      ranks()[i] = given[i];
      target(i).position = given[i] - before;
    }
  }

  GPUOPS_HOST_DEVICE void give_up() { targets_ = 0; }

  // Each target's bin becomes a window.
  GPUOPS_HOST_DEVICE void narrow() {
    int count = 0;
    int64_t inside = 0;
    int64_t most = 0;
    uint64_t widest = 0;
    uint64_t last_low = 0;
    // In locals, or each store would make the next step wait for them to be read again.
    KeyRange* const windows = ranges();
    Target* const end = &target(targets_);
    GPUOPS_ROLLED
    for (Target* own = &target(0); own != end; ++own) {
      const auto [position, bin] = *own;
      if (count == 0 || bin.keys.low != last_low) {
        windows[count++] = bin.keys;
        last_low = bin.keys.low;
        inside += bin.size;
        widest = std::max(widest, bin.keys.high - bin.keys.low);
        if (bin.keys.low != bin.keys.high) most = std::max(most, bin.size);
      }
      own->position = position + inside - bin.size - bin.before;
    }
    inside_ = inside;
    most_unresolved_ = most;
    set_windows(std::max(count, 1), widest);
  }

  // Gives two neighbouring targets one bin of up to `most` elements, as far to each side of them as
  // whole bins allow, unless their own hold more.
  template <class Bins>
  GPUOPS_KERNEL void widen(const Bins& bins, int most) {
    const int64_t first = target(0).position - most / 2;
    const int64_t last = target(1).position + most / 2;
    Bin wide{bins.windows.hull(), 0, 0};
    int64_t end = bins.total();
    GPUOPS_ROLLED
    for (int side = 0; side < 2; ++side) {
      if (side == 0 ? first < 0 : last >= end) continue;
      const Bin far = bins.locate(side == 0 ? first : last);
      const bool is_own = far.before == target(side).bin.before;
      if (side == 0) {
        wide.keys.low = is_own ? far.keys.low : far.keys.high + 1;
        wide.before = far.before + (is_own ? 0 : far.size);
      } else {
        wide.keys.high = is_own ? far.keys.high : far.keys.low - 1;
        end = far.before + (is_own ? far.size : 0);
      }
    }
    wide.size = end - wide.before;
    if (wide.size <= most) target(0).bin = target(1).bin = wide;
  }

  // The rank of the table's first key, provided that the targets are neighbours.
  GPUOPS_HOST_DEVICE int64_t table_rank() const {
    return static_cast<int64_t>(ranks()[0]) - target(0).position;
  }

  GPUOPS_HOST_DEVICE Target& target(int i) const { return array<Target>(0)[i]; }

  // These are for the whole team.

  // Takes the ranks in any order. The windows must start at rank 0.
  template <class Team, class RankOf>
  GPUOPS_KERNEL void aim(const Team& team, int count, RankOf rank_of) {
    team.each(std::max(count, 1), [&](int i) {
      if (i == 0) targets_ = count;
      if (i < count) target(i).position = ranks()[i] = rank_of(i);
    });
    if (count <= 2) return;
    team.sort(ranks(), count);
    team.each(count, [&](int i) { target(i).position = static_cast<int64_t>(ranks()[i]); });
  }

  // Before a pass over keys of this many bytes.
  template <class Team>
  GPUOPS_KERNEL void build_tree(const Team& team, int key_bytes) {
    if (height_ == 0) return;
    team.each((1 << height_) - 1, [&](int i) {
      const int node = i + 1;
      const int below = height_ - bit_width(node);
      const int window = ((2 * node + 1) << below) - (1 << height_) - 1;
      const uint64_t end = window < windows_ - 1 ? ranges()[window].high : ~uint64_t{0};
      if (key_bytes == 8) {
        static_cast<uint64_t*>(tree())[node] = end;
      } else {
        static_cast<uint32_t*>(tree())[node] = static_cast<uint32_t>(end);
      }
    });
  }

  // After a gather.
  template <class Team>
  GPUOPS_KERNEL void look_up(const Team& team) {
    team.sort(table(), static_cast<int>(inside_));
    team.each(targets_, [&](int i) {
      const uint64_t key = table()[target(i).position];
      target(i).bin.keys = {key, key};
    });
  }

 private:
  // `offset` is the bytes per target of the arrays before it.
  template <class T>
  GPUOPS_HOST_DEVICE T* array(int offset) const {
    auto* end = reinterpret_cast<std::byte*>(const_cast<Selection*>(this + 1));
    return reinterpret_cast<T*>(end + static_cast<ptrdiff_t>(offset * capacity_));
  }
  GPUOPS_HOST_DEVICE KeyRange* ranges() const { return array<KeyRange>(sizeof(Target)); }
  GPUOPS_HOST_DEVICE uint64_t* ranks() const { return array<uint64_t>(kBytesPerTarget - 16); }
  GPUOPS_HOST_DEVICE void* tree() const { return array<uint64_t>(kBytesPerTarget - 8); }

  GPUOPS_HOST_DEVICE void set_windows(int count, uint64_t widest) {
    windows_ = count;
    height_ = bit_width(count - 1);
    bits_each_ = std::min(bin_bits_ - height_, bit_width(widest));
    shift_ = bit_width(widest) - bits_each_;
  }

  int capacity_;
  int bin_bits_;
  int targets_;
  int windows_;
  int height_;
  int bits_each_;
  int shift_;
  int64_t inside_;
  int64_t most_unresolved_;
};

}  // namespace gpuops
