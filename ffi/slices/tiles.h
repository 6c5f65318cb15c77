// How the blocks of a GPU share a flat array. Each takes a *tile*, in packs that are aligned in the
// flat array however long its rows are. NVRTC compiles this too.
//
// A tile is a Span or a Strip. Every warp works its block's out, and on narrow data a few dozen
// more instructions show in the time. So all that can be is 32-bit arithmetic, or done on the host.
#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/portable.h"

namespace gpuops {

struct Slicing;

// The threads of a block that walks a tile, and the packs that each has in flight: its *batch*.
inline constexpr int kTileThreads = 256;
inline constexpr int kBatch = 4;
inline constexpr int kBatchPacks = kTileThreads * kBatch;

// A number that grows by equal steps.
template <class Number>
struct Progression {
  Number first;
  int step;

  GPUOPS_HOST_DEVICE Number operator[](int i) const { return first + Number{i} * step; }
};

// The packs of one thread.
struct Path {
  int count;
  // Of their first elements in the flat array.
  Progression<int64_t> index;
  // The same from the origin of a span, or from the left edge of a strip.
  Progression<int> position;
  // Their numbers among the tile's packs, which are numbered row by row.
  Progression<int> number;
  // The elements of the tile's panel. Only the first and the last pack can reach beyond them.
  int64_t begin;
  int64_t end;
};

// Consecutive elements.
template <int kLanes>
struct Span {
  int panel;
  int part;        // Among the spans of the panel.
  int64_t origin;  // Aligned, so it may lie before the panel.
  int lead;        // By so much.
  int length;      // From the origin.

  GPUOPS_HOST_DEVICE int batches() const {
    return ceil_div<unsigned>(length, kBatchPacks * kLanes);
  }

  GPUOPS_HOST_DEVICE Path path(int thread) const {
    constexpr int kStep = kTileThreads * kLanes;
    const int first = thread * kLanes;
    return {static_cast<int>(static_cast<unsigned>(length - first + kStep - 1) / kStep),
            {origin + first, kStep},
            {first, kStep},
            {thread, kTileThreads},
            origin + lead,
            origin + length};
  }
};

// Cuts each panel of the array into spans of `length`. The last panel may be shorter.
struct Spans {
  int64_t size;
  int64_t panel;
  int length;
  NarrowDivisor per_panel;
  int64_t count;

  Spans() = default;
  Spans(int64_t size, int64_t panel, int lanes, int length);

  template <int kLanes>
  GPUOPS_HOST_DEVICE Span<kLanes> tile(int index) const {
    const int own = per_panel.quotient(index);
    const int part = index - own * per_panel.value();
    const int64_t start = own * panel;
    const int64_t origin = (start & -kLanes) + int64_t{part} * length;
    const int64_t left = (start + panel < size ? start + panel : size) - origin;
    return {own, part, origin, part == 0 ? static_cast<int>(start & (kLanes - 1)) : 0,
            left < length ? (left < 0 ? 0 : static_cast<int>(left)) : length};
  }
};

template <int kLanes>
struct Strip;

// Cuts each panel of a Slicing into strips, so that a block meets few slices and each many times.
// It is seen as a matrix whose pitch is a multiple of `inner`.
//
// If the pitch can be a multiple of a pack too, a thread goes down a column, and stays with the
// same slices. Otherwise it goes along a row.
struct Strips {
  struct Limits {
    int batches;
    int row_packs;
    int rows_gone_along;
    // Whether a row has all the packs that cover it, or only those that start in it.
    bool covers_rows = true;
  };

  int64_t panel;
  int64_t pitch;
  int64_t rows;
  Divisor inner;
  bool covers_rows;
  bool goes_down;
  int width;
  int height;
  int batches;
  int row_packs;
  NarrowDivisor threads_across;
  // How far a thread moves from one pack to the next, in rows or in columns.
  NarrowDivisor step;
  NarrowDivisor across;
  NarrowDivisor down;
  int64_t count;

  Strips() = default;
  Strips(const Slicing& slicing, int lanes, Limits limits);

  // Whether they beat spans, which would each have whole panels.
  static bool suit(const Slicing& slicing, int lanes);

  GPUOPS_HOST_DEVICE bool hold_whole_slices() const {
    return pitch == inner.value() && down.value() == 1;
  }

  template <int kLanes>
  GPUOPS_HOST_DEVICE Strip<kLanes> tile(int index) const {
    const int64_t left = int64_t{across.peel(index)} * width;
    const int64_t top = int64_t{down.peel(index)} * height;
    return {*this,
            index,
            left,
            index * panel + top * pitch + left,
            static_cast<int>(pitch - left < width ? pitch - left : width),
            static_cast<int>(rows - top < height ? rows - top : height)};
  }
};

// Some columns of some rows of a panel.
template <int kLanes>
struct Strip {
  const Strips& all;
  int panel;
  int64_t left;    // Its first column.
  int64_t corner;  // Its first element.
  int width;
  int height;

  GPUOPS_HOST_DEVICE int batches() const { return all.batches; }

  GPUOPS_HOST_DEVICE Path path(int thread) const {
    const int row = all.threads_across.quotient(thread);
    const int place = thread - row * all.threads_across.value();
    const int64_t start = corner + row * all.pitch;
    const int lead = static_cast<int>(start) & (kLanes - 1);
    const int column = place * kLanes + (all.covers_rows ? -lead : -lead & (kLanes - 1));
    const int step = all.step.value();
    const bool is_idle = row >= (all.goes_down ? step : height);
    const int ahead = all.goes_down ? height - row : width - column;
    Path own{is_idle || row >= height || column >= width ? 0 : all.step.quotient(ahead - 1) + 1,
             {start + column, all.goes_down ? step * static_cast<int>(all.pitch) : step},
             {column, all.goes_down ? 0 : step},
             {is_idle ? all.batches * kBatchPacks : row * all.row_packs + place,
              is_idle         ? 0
              : all.goes_down ? step * all.row_packs
                              : all.threads_across.value()},
             panel * all.panel,
             (panel + 1) * all.panel};
    // The panel may end anywhere in its last row.
    GPUOPS_ROLLED
    while (own.count > 0 && own.index[own.count - 1] >= own.end) --own.count;
    return own;
  }
};

// For a kernel that keeps no table. Each pack is in one tile, whichever slices it straddles.
struct FlatTiles {
  bool has_strips;
  Spans spans;
  Strips strips;

  FlatTiles() = default;
  // The elements of a slice share those of the largest broadcast operand.
  FlatTiles(const Slicing& slicing, int lanes);

  GPUOPS_HOST_DEVICE int64_t count() const { return has_strips ? strips.count : spans.count; }

  template <int kLanes>
  GPUOPS_HOST_DEVICE Path path(int tile, int thread) const {
    return has_strips ? strips.tile<kLanes>(tile).path(thread)
                      : spans.tile<kLanes>(tile).path(thread);
  }
};

// How an operand's offset changes from one lane to the next: always by `step`, which is 0 or 1, and
// also by a jump where a row or a plane ends.
struct LaneSteps {
  int step;
  int row_jump;
  int plane_jump;
};

// Counts how many rows, or the like, end within a pack. That takes two instructions for each lane.
class Period {
 public:
  struct Ends {
    int start;
    int rate;

    GPUOPS_HOST_DEVICE int before(int lane) const { return (start + lane * rate) >> kBits; }
  };

  Period() = default;
  // No pack has more lanes than kLongest, so longer rows act as rows of that length.
  explicit Period(int64_t length)
      : length_(static_cast<int>(length < kLongest ? length : kLongest)),
        rate_((1 << kBits) / (length_ > 0 ? length_ : 1) + 1) {}

  // For a pack whose first row has `left` more elements.
  template <class Index>
  GPUOPS_HOST_DEVICE Ends with_left(Index left) const {
    return {left < length_ ? (length_ - static_cast<int>(left)) * rate_ : 0, rate_};
  }

 private:
  static constexpr int kLongest = 32;
  static constexpr int kBits = 16;

  int length_ = kLongest;
  int rate_ = 0;
};

}  // namespace gpuops
