// A block's walk over its tile, and the tables that it keeps for the tile's slices.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "runtime/cuda/launch.cuh"
#include "slices/cuda/broadcast.cuh"
#include "slices/operand.h"
#include "slices/slicing.h"
#include "slices/tiles.h"

namespace gpuops::cuda {

// Walks an operand that has `size` elements, once it is broadcast.
//
// Nearly all packs are *regular*: they lie within the panel, and one load fetches them. The rest
// have a loop of their own, so that they cost the others no registers.
template <class Bits>
class Walk {
 public:
  static constexpr int kCount = kLanes<Bits>;

  Walk(const Operand& x, int64_t size)
      : is_plain_(x.indexer.is_identity() && is_aligned(x.data, kPackBytes)), size_(size), x_(x) {}

  // For a result that is not aligned.
  void make_irregular() { is_plain_ = false; }

  // Starts the first 32 KiB of a span on their way to the L2 cache.
  __device__ void prefetch(const Span<kCount>& span) const {
    const int line = threadIdx.x * 128 / sizeof(Bits);
    if (line < span.length && is_plain_) cuda::prefetch(x_.elements<Bits>() + span.origin + line);
  }

  // Calls `visit(is_regular, elements)` for each step of so many batches. `prepare()` runs while
  // the first is on its way. Returns whether the path has other packs.
  template <class Prepare, class Visit>
  __device__ bool regular(const Path& path, int batches, Prepare prepare, Visit visit) const {
    const Steps steps = regular_steps(path);
    const Bits* next = x_.elements<Bits>() + path.index.first;
    // To the cache only, since registers for it would leave too few for `prepare`.
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (steps.has(i)) cuda::prefetch(next + int64_t{i} * path.index.step);
    }
    prepare();
#pragma unroll 1
    for (int first = 0; first < batches * kBatch; first += kBatch) {
      Pack<Bits> packs[kBatch] = {};
#pragma unroll
      for (int i = 0; i < kBatch; ++i, next += path.index.step) {
        if (steps.has(first + i)) packs[i] = Pack<Bits>::load(next);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) visit(steps.has(first + i), packs[i]);
    }
    return steps.count < path.count;
  }

  // Calls `visit(step, lanes, elements)` for the others, with a bit for each lane in the panel.
  template <class Visit>
  __device__ void irregular(const Path& path, Visit visit) const {
    const Steps steps = regular_steps(path);
#pragma unroll 1
    for (int step = 0; step < path.count; ++step) {
      if (steps.has(step)) continue;
      const int64_t index = path.index[step];
      const auto before = [=](int64_t edge) {
        return (1u << std::clamp<int64_t>(edge - index, 0, kCount)) - 1;
      };
      visit(step, before(path.end) & ~before(path.begin), load_any(index));
    }
  }

 private:
  struct Steps {
    int first;
    int count;

    __device__ bool has(int step) const { return static_cast<unsigned>(step - first) < count; }
  };

  __device__ Steps regular_steps(const Path& path) const {
    const int first = path.index.first < path.begin;
    const int end = path.count - (path.index[path.count - 1] + kCount > path.end);
    return {first, is_plain_ ? max(end - first, 0) : 0};
  }

  __device__ Pack<Bits> load_any(int64_t index) const {
    const Bits* elements = x_.elements<Bits>();
    if (x_.indexer.step() == 1 && x_.indexer.stretch_from(index) >= kCount) {
      const Bits* first = elements + x_.indexer.offset(index);
      if (is_aligned(first, kPackBytes)) return Pack<Bits>::load(first);
      return Pack<Bits>::from_lanes([&](int lane) { return first[lane]; });
    }
    __uint128_t all = 0;
#pragma unroll 1
    for (int64_t own = min(index + kCount, size_) - 1; own >= index; --own) {
      all = all << 8 * sizeof(Bits) | elements[x_.indexer.offset(own)];
    }
    return std::bit_cast<Pack<Bits>>(all);
  }

  bool is_plain_;
  int64_t size_;
  Operand x_;
};

// A block may keep a *table* in shared memory, with an entry for each slice that its tile meets.
// These two say which slice an entry is for, and load the entries of a pack's lanes. A table must
// be aligned to a pack, and have room for most_entries().

class SpanTable {
 public:
  static constexpr bool kHasColumns = false;

  // A panel that is longer than a span acts as a shorter one with the same end.
  SpanTable(const Slicing& slicing, int span, int lanes)
      : whole_panel_(slicing.panel()),
        wide_inner_(slicing.inner),
        inner_(slicing.inner),
        panel_(std::min(slicing.panel(),
                        round_up<int64_t>(span + lanes, slicing.inner) + slicing.inner)),
        rows_(slicing.inner == 1 ? slicing.length : slicing.inner),
        panels_(slicing.panel()),
        most_(((panel_.value() + span - 2) / panel_.value() + 1) * inner_.value() + lanes) {}

  GPUOPS_HOST_DEVICE int most_entries() const { return most_; }

  // The entries of one tile. Entry i is for slice `first + i`.
  struct Entries {
    int count;
    int phase;
    int64_t first;

    __device__ int64_t slice(int entry) const { return first + entry; }
  };

  template <int kCount>
  __device__ Entries entries(const Span<kCount>& span) const {
    const int64_t outer = whole_panel_.quotient(span.origin);
    const int64_t left = (outer + 1) * whole_panel_.value() - span.origin;
    const auto phase = static_cast<int>(left <= panel_.value() ? panel_.value() - left
                                        : inner_.value() == 1 ? 0
                                                              : wide_inner_.remainder(span.origin));
    return {(panel_.quotient(phase + max(span.length, 1) - 1) + 1) * inner_.value(), phase,
            outer * inner_.value()};
  }

  template <int kCount, class T>
  __device__ Pack<T, kCount> load(const T* table, int phase, int position) const {
    if (panel_.value() == 1) return *reinterpret_cast<const Pack<T, kCount>*>(table + position);
    const int outer = panel_.quotient(phase + position);
    const int left = (outer + 1) * panel_.value() - phase - position;
    const int inner = inner_.value();
    if (inner == 1) {
      if (left >= kCount) return Pack<T, kCount>::filled(table[outer]);
      return gather_lanes<kCount>(table + outer, {0, 1, 0}, rows_.with_left(left), {});
    }
    const int column = inner_.remainder(phase + position);
    const T* first = table + outer * inner + column;
    if (column + kCount <= inner && inner >= kFewestUndivided * kCount) {
      return Pack<T, kCount>::load_unaligned(first);
    }
    return gather_lanes<kCount>(first, {1, -inner, inner}, rows_.with_left(inner - column),
                                panels_.with_left(left));
  }

 private:
  // With fewer packs in a row, some thread of each warp must gather, so they all may as well.
  static constexpr int kFewestUndivided = 4;

  Divisor whole_panel_;
  Divisor wide_inner_;
  NarrowDivisor inner_;
  NarrowDivisor panel_;
  Period rows_;
  Period panels_;
  int most_;
};

// It has a strip's columns, and a pack's worth of those to each side.
class StripTable {
 public:
  static constexpr bool kHasColumns = true;

  StripTable(const Strips& strips, int lanes)
      : inner_(strips.inner), most_((strips.row_packs + 2) * lanes) {}

  GPUOPS_HOST_DEVICE int most_entries() const { return most_; }

  struct Entries {
    int count;
    int phase;
    int64_t first;
    int64_t column;  // Of entry 0.
    const Divisor* inner;

    __device__ int64_t slice(int entry) const {
      const int64_t own = column + entry;
      if (own < inner->value()) return first + own;
      // The entries go round more than once only if the slices are fewer.
      return first + own -
             inner->value() * (count < inner->value() ? 1 : inner->narrow_quotient(own));
    }
  };

  template <int kCount>
  __device__ Entries entries(const Strip<kCount>& strip) const {
    return {strip.width + 2 * kCount, kCount, strip.panel * inner_.value(),
            inner_.remainder(strip.left + kCount * (inner_.value() - 1)), &inner_};
  }

  template <int kCount, class T>
  __device__ Pack<T, kCount> load(const T* table, int phase, int position) const {
    return Pack<T, kCount>::load_unaligned(table + phase + position);
  }

 private:
  Divisor inner_;
  int most_;
};

}  // namespace gpuops::cuda
