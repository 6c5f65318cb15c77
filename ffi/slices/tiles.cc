#include "slices/tiles.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "runtime/error.h"
#include "slices/slicing.h"

namespace gpuops {
namespace {

// The packs that a warp loads at once.
constexpr int64_t kNarrowest = 32;
constexpr int64_t kManyRows = 32;
constexpr int64_t kFewestGoneDown = 8;
// So that a byte can count the elements of a column.
constexpr int kTallest = UINT8_MAX;
// So many neighbouring threads of a column have neighbouring packs.
constexpr int kThreadGroup = 4;

NarrowDivisor of_tiles(int64_t count) {
  require(count <= INT32_MAX, "the array is too large for one launch");
  return NarrowDivisor(static_cast<int>(count));
}

// Rows that start on a warp's boundary coalesce best, if that leaves enough of them.
int64_t pitch_for(const Slicing& slicing, int64_t lanes) {
  const int64_t narrowest = kNarrowest * lanes;
  for (int64_t alignment = narrowest; alignment >= lanes; alignment /= 2) {
    const int64_t pitch = round_up(narrowest, std::lcm(slicing.inner, alignment));
    if (slicing.panel() / pitch >= kManyRows * (alignment > lanes ? 4 : 1)) return pitch;
  }
  return std::max(narrowest / slicing.inner, int64_t{1}) * slicing.inner;
}

}  // namespace

Spans::Spans(int64_t size, int64_t panel, int lanes, int length)
    : size(size), panel(panel), length(length) {
  const bool is_aligned = panel >= size || panel % lanes == 0;
  per_panel = of_tiles(ceil_div<int64_t>(panel + (is_aligned ? 0 : lanes - 1), length));
  count = size == 0 ? 0 : ceil_div(size, panel) * per_panel.value();
}

Strips::Strips(const Slicing& slicing, int lanes, Limits limits)
    : panel(slicing.panel()),
      pitch(pitch_for(slicing, lanes)),
      rows(ceil_div(panel, pitch)),
      inner(slicing.inner),
      covers_rows(limits.covers_rows),
      goes_down(pitch % lanes == 0 && rows >= kFewestGoneDown &&
                pitch <= INT32_MAX / kTileThreads) {
  const bool is_aligned = pitch % lanes == 0 && (slicing.outer == 1 || panel % lanes == 0);
  const int extra_pack = covers_rows && !is_aligned;
  // Both return how far the strips then reach.
  const auto cut_across = [&](int64_t most_packs) {
    const int64_t strips = ceil_div(pitch, (most_packs - extra_pack) * lanes);
    width = static_cast<int>(round_up<int64_t>(ceil_div(pitch, strips), lanes));
    across = of_tiles(ceil_div<int64_t>(pitch, width));
    return width / lanes + extra_pack;
  };
  const auto cut_down = [&](int64_t most_rows) {
    height = static_cast<int>(ceil_div(rows, ceil_div(rows, most_rows)));
    down = of_tiles(ceil_div<int64_t>(rows, height));
    return height;
  };
  if (goes_down) {
    const auto fitting = std::bit_floor<uint64_t>(int64_t{limits.batches} * kBatchPacks / rows);
    // Rather one strip a little wider than two that are narrower than a warp.
    const int64_t fewest =
        pitch < 2 * kNarrowest * lanes ? 2 * kNarrowest + extra_pack : kNarrowest;
    row_packs =
        round_up(cut_across(std::clamp<int64_t>(fitting, fewest, kTileThreads)), kThreadGroup);
    threads_across = NarrowDivisor(row_packs);
    step = NarrowDivisor(kTileThreads / row_packs);
    const int batch_rows = step.value() * kBatch;
    batches = ceil_div(cut_down(std::min(limits.batches * batch_rows, kTallest)), batch_rows);
  } else {
    // Neighbouring threads must have neighbouring packs until those have a byte of flags.
    const int group = std::clamp(8 / lanes, 1, kThreadGroup);
    const int threads = kTileThreads / cut_down(limits.rows_gone_along) / group * group;
    const int batch_packs = threads * kBatch;
    const int most = std::clamp(limits.row_packs / batch_packs, 1, limits.batches);
    batches = ceil_div(cut_across(int64_t{most} * batch_packs), batch_packs);
    row_packs = batches * batch_packs;
    threads_across = NarrowDivisor(threads);
    step = NarrowDivisor(threads * lanes);
  }
  count = slicing.outer * across.value() * down.value();
}

FlatTiles::FlatTiles(const Slicing& slicing, int lanes) {
  // Small tiles keep the GPU's reads and writes close together.
  constexpr int64_t kWantedTiles = 4096;
  constexpr int kStripRows = 8;
  const int64_t size = slicing.size();
  const int step = kTileThreads * lanes;
  const auto steps = static_cast<int>(std::clamp<int64_t>(size / kWantedTiles / step, 1, kBatch));
  spans = Spans(size, size, lanes, steps * step);
  // In strips, an operand with long rows stays in the cache until its next use.
  has_strips = slicing.inner >= int64_t{kBatch} * step;
  if (has_strips) strips = Strips(slicing, lanes, {1, kBatchPacks, kStripRows, false});
}

bool Strips::suit(const Slicing& slicing, int lanes) {
  return slicing.inner > 1 && 2 * slicing.panel() > int64_t{kBatchPacks} * lanes;
}

}  // namespace gpuops
