// What a Solver asks to know of its slice, and the answer.
#pragma once

#include <cstdint>

#include "solver/moments.h"
#include "solver/ordering.h"
#include "solver/weights.h"

namespace gpuops {

struct Pass {
  enum class Kind : uint8_t {
    kNone,
    // Counts the keys in the Selection's windows into its bins, or adds up their weights there.
    kHistogram,
    // Puts the keys in the windows into the Selection's table, in any order.
    kGather,
    // Counts the keys above each of the Partition's cuts, and copies or sums some of its zones.
    kPartition,
    // Counts and sums what the ordering keeps.
    kMoments,
    // Takes a WeightBound of the numbers.
    kWeigh
  };

  // Each thread or warp of an executor has a *candidate buffer*, for keys that it copies from its
  // part of the slice. A new sample replaces them.
  enum class Source : uint8_t { kSlice, kNewSample, kCandidates };

  Kind kind;
  Source source;
  // Whether the keys that a histogram counts become the candidates.
  bool copies;
  WeightUnit unit;
  // How many of the Counts it uses.
  int counts;
  Ordering ordering;

  GPUOPS_HOST_DEVICE bool uses_windows() const {
    return kind == Kind::kHistogram || kind == Kind::kGather;
  }
  GPUOPS_HOST_DEVICE bool fills_candidates() const {
    return kind == Kind::kPartition || source == Source::kNewSample || copies;
  }
  GPUOPS_HOST_DEVICE bool has_sums() const {
    return kind == Kind::kMoments || kind == Kind::kPartition;
  }
};

// Whole numbers, which the threads, blocks and devices that share a slice simply add up.
struct Counts {
  // Of the source, of the candidate buffers that overflowed, and of the keys in the table.
  static constexpr int kElements = 0, kOverflows = 1, kGathered = 2, kUnused = 3;
  // Then come the bins, the cuts or the bands of a WeightBound.
  static constexpr int kFirst = 4;
  // Those of kMoments.
  static constexpr int kBelow = kFirst, kKept = kFirst + 1;
  // Those of kWeigh.
  static constexpr int kNumbers = kFirst + WeightBound::kBands, kInvalid = kNumbers + 1;
  // Every pass but a histogram makes do with this many bins.
  static constexpr int kFewestBinBits = 7;

  const void* data;
  bool wide;

  GPUOPS_HOST_DEVICE int64_t operator[](int index) const {
    return wide ? static_cast<const int64_t*>(data)[index]
                : static_cast<const uint32_t*>(data)[index];
  }
};

// What some numbers add to the Counts of kWeigh.
struct WeightTally {
  WeightBound bound;
  uint32_t numbers = 0;
  bool is_invalid = false;

  GPUOPS_HOST_DEVICE void add(Weight weight) {
    ++numbers;
    if (weight.is_valid()) {
      bound.add(weight);
    } else {
      is_invalid = true;
    }
  }

  GPUOPS_HOST_DEVICE void add(const WeightTally& other) {
    bound.add(other.bound.band, other.bound.of_band);
    bound.add(other.bound.band - 1, other.bound.of_band_before);
    numbers += other.numbers;
    is_invalid |= other.is_invalid;
  }

  template <class AddToCount>
  GPUOPS_KERNEL void report(AddToCount add_to) const {
    add_to(Counts::kFirst + bound.band, bound.of_band);
    add_to(Counts::kFirst + bound.band - 1, bound.of_band_before);
    add_to(Counts::kNumbers, numbers);
    add_to(Counts::kInvalid, is_invalid);
  }
};

struct Findings {
  Counts counts;
  Sums sums;
};

}  // namespace gpuops
