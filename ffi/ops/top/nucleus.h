// The *nucleus* of some probabilities is the shortest run of the largest whose sum reaches a share
// p of the total. Floats of one exponent add up as integers, their *mass*, so no sum is rounded.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/long_sum.h"
#include "numeric/sort_order.h"
#include "numeric/weight.h"
#include "runtime/backends.h"
#include "runtime/error.h"
#include "slices/index_array.h"
#include "slices/output.h"
#include "slices/slice_numbers.h"
#include "slices/slice_rows.h"

namespace gpuops {

using Mass = __uint128_t;

// The fields of a float's magnitude.
struct Magnitudes {
  DType type;

  // A negative number counts as 0, and NaN as the largest of all.
  template <class Bits>
  GPUOPS_HOST_DEVICE static Bits of(const SortOrder<Bits>& order, Bits bits) {
    constexpr Bits kMiddle = SortOrder<Bits>::kMiddle;
    return std::max(order.float_key(bits), Bits{kMiddle}) - kMiddle;
  }

  GPUOPS_HOST_DEVICE int bits() const { return 8 * type.bytes - 1; }
  GPUOPS_HOST_DEVICE int exponent(uint64_t magnitude) const {
    return static_cast<int>(magnitude >> type.mantissa_bits);
  }
  template <class Bits>
  GPUOPS_HOST_DEVICE Bits mass(Bits magnitude) const {
    const Bits hidden = Bits{1} << type.mantissa_bits;
    return (magnitude & (hidden - 1)) | (magnitude >= hidden ? hidden : 0);
  }
};

// The item in which a running sum reaches its aim, and the mass that it takes from that one.
struct Crossing {
  int item;
  Mass needed;
};

struct Item {
  int exponent;
  Mass mass;
};

// Goes through `item(0)` and so on, whose exponents fall.
template <class Bits, class ItemAt>
GPUOPS_HOST_DEVICE Crossing find_crossing(double p, int count, ItemAt item) {
  const auto scale = [](int exponent) { return std::max(exponent, 1) - 1; };
  // Calls `visit(first, exponent, mass)` for the items of each exponent, until that returns true.
  const auto each_exponent = [&](auto visit) {
    GPUOPS_ROLLED
    for (int first = 0, end = 0; first < count; first = end) {
      Item all = item(end++);
      GPUOPS_ROLLED
      for (Item next; end < count && (next = item(end)).exponent == all.exponent; ++end)
        all.mass += next.mass;
      if (all.mass != 0 && visit(first, scale(all.exponent), all.mass)) return;
    }
  };
  LongSum<sizeof(Bits) == 8 ? 35 : 6> aim;
  each_exponent([&](int, int shift, Mass mass) { return aim.add(mass, shift), false; });

  // Nine of ten equal parts must reach 0.9, which a double rounds up. So p stands for the least
  // number that rounds to it, unless it has so few bits that it was not rounded.
  const Weight share(p > 0 ? std::min(p, 1.0) : 0.0);
  aim.multiply(2 * share.mantissa() - (share.mantissa() % (1 << 24) != 0));
  const int unit = 1 - share.last_place();
  Crossing crossing{0, 0};
  each_exponent([&](int first, int shift, Mass mass) {
    crossing = {first, std::max<Mass>(aim.in_units(shift + unit), 1)};
    if (mass < crossing.needed) return aim.subtract(mass, shift + unit), false;
    GPUOPS_ROLLED
    for (Mass own; (own = item(crossing.item).mass) < crossing.needed; ++crossing.item)
      crossing.needed -= own;
    return true;
  });
  return crossing;
}

// The size of the nucleus of each slice, which is sorted with the largest first.
struct NucleusSize {
  SliceRows rows;
  SliceNumbers p;
  IndexArray k;

  explicit NucleusSize(const Call& call)
      : rows(call, "x"), p(call, "p"), k(call.result("k"), rows.length) {
    require(rows.x.type.is_float() && 0 < rows.length && rows.length <= INT32_MAX,
            "the slices must be short, and of floats");
  }

  GPUOPS_HOST_DEVICE void answer(int64_t slice) const {
    const Row row = rows[slice];
    const Magnitudes magnitudes{row.type};
    with_width(row.type, [&]<class Bits>(Bits) {
      const SortOrder<Bits> order(row.type);
      const Bits* elements = row.elements<Bits>();
      const Crossing last = find_crossing<Bits>(p.at(slice), row.length, [&](int i) {
        const Bits own = Magnitudes::of(order, elements[row.offset(i)]);
        return Item{magnitudes.exponent(own), magnitudes.mass(own)};
      });
      k.store(slice, order.key(elements[0]) < order.zero() ? 0 : last.item + 1);
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// A longer slice's least magnitude in the nucleus is found a few bits at a time, from the top. The
// first *level* has the whole exponent. Each adds up the mass in its bins, then narrows to one.
struct NucleusLevel {
  static constexpr int kMostBits = 11;
  // A float64's mass takes two cells, the lower with so many of its bits.
  static constexpr int kLowBits = 27;

  // What a slice's search has found so far.
  struct State {
    uint64_t magnitude;
    uint64_t needed[2];
  };

  Magnitudes magnitudes;
  int shift, bits;
  const State* states = nullptr;

  NucleusLevel(const Call& call, DType type)
      : magnitudes{type},
        shift(static_cast<int>(call.parameters().integer("shift"))),
        bits(static_cast<int>(call.parameters().integer("bits"))) {
    for (const Buffer& own : call.operands("state")) states = static_cast<const State*>(own.data);
    const bool is_first = shift + bits == magnitudes.bits() && shift <= type.mantissa_bits;
    require(type.is_float() && 0 < bits && bits <= kMostBits && shift >= 0 &&
                (states == nullptr ? is_first : shift + bits <= type.mantissa_bits),
            "there is no such level");
  }

  GPUOPS_HOST_DEVICE int cells() const { return (magnitudes.type.bytes == 8 ? 2 : 1) << bits; }
  GPUOPS_HOST_DEVICE uint64_t low(int64_t slice) const {
    return states == nullptr ? 0 : states[slice].magnitude;
  }

  // Calls `add(cell, amount)`, with at most 32 bits.
  template <class Bits, class Add>
  GPUOPS_HOST_DEVICE void weigh(Bits magnitude, Bits low, Add add) const {
    const Bits bin = static_cast<Bits>(magnitude - low) >> shift;
    if (bin >= Bits{1} << bits || magnitude == 0) return;
    const Bits mass = magnitudes.mass(magnitude);
    if constexpr (sizeof(Bits) == 8) {
      add(2 * bin, mass % (1 << kLowBits)), add(2 * bin + 1, mass >> kLowBits);
    } else {
      add(bin, mass);
    }
  }
};

struct WeighBins {
  SliceRows rows;
  NucleusLevel level;
  uint64_t* cells;
  // Every other level does, and so starts with what the cache still holds.
  bool goes_back;

  explicit WeighBins(const Call& call)
      : rows(call, "x"),
        level(call, rows.x.type),
        cells(static_cast<uint64_t*>(call.result("cells").data)),
        goes_back(call.parameters().flag("goes_back")) {
    require(call.result("cells").size() == rows.count * level.cells(), "the cells do not fit");
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// After the last level, the nucleus has all above a slice's threshold, and its quota of ties.
struct NarrowToBin {
  int64_t slices;
  Output thresholds;
  NucleusLevel level;
  const uint64_t* cells;
  SliceNumbers p;
  NucleusLevel::State* next;
  IndexArray quotas;
  // The bins are first added up in groups, which threads can share out.
  int group_bits;

  explicit NarrowToBin(const Call& call)
      : slices(product(call.loop())),
        thresholds(call, "threshold"),
        level(call, thresholds.type),
        cells(static_cast<const uint64_t*>(call.operand("cells").data)),
        p(call, "p"),
        next(static_cast<NucleusLevel::State*>(call.result("next").data)),
        quotas(call.result("quota"), 0),
        group_bits(is_first() ? thresholds.type.mantissa_bits - level.shift
                              : std::min(level.bits, 3)) {
    require(call.operand("cells").size() == slices * level.cells(), "the cells do not fit");
  }

  GPUOPS_HOST_DEVICE bool is_first() const { return level.states == nullptr; }
  GPUOPS_HOST_DEVICE int groups() const { return 1 << (level.bits - group_bits); }

  GPUOPS_HOST_DEVICE Mass of_bin(int64_t slice, int bin) const {
    const uint64_t* own = cells + slice * level.cells();
    if (thresholds.type.bytes < 8) return own[bin];
    const int low = 2 * bin;
    return own[low] + (Mass{own[low + 1]} << NucleusLevel::kLowBits);
  }

  GPUOPS_HOST_DEVICE Mass of_group(int64_t slice, int group) const {
    Mass sum = 0;
    GPUOPS_IN_PAIRS
    for (int i = 0; i < 1 << group_bits; ++i) sum += of_bin(slice, (group << group_bits) + i);
    return sum;
  }

  // The groups outside `used` have no mass.
  template <class Bits>
  GPUOPS_HOST_DEVICE void narrow(int64_t slice, const Mass* masses, Interval<int> used) const {
    int group = used.high, bin = 0;
    Mass needed = 0;
    if (is_first()) {
      const Crossing crossing =
          find_crossing<Bits>(p.at(slice), used.high + 1 - used.low,
                              [&](int i) { return Item{used.high - i, masses[used.high - i]}; });
      group -= crossing.item, needed = crossing.needed;
    } else {
      needed = level.states[slice].needed[0] | Mass{level.states[slice].needed[1]} << 64;
      GPUOPS_ROLLED
      while (group > 0 && masses[group] < needed) needed -= masses[group--];
    }
    // Without any mass, it ends at one zero.
    if (needed != 0) {
      bin = ((group + 1) << group_bits) - 1;
      GPUOPS_ROLLED
      for (Mass own; bin > 0 && (own = of_bin(slice, bin)) < needed; --bin) needed -= own;
    }
    const uint64_t magnitude = level.low(slice) + (uint64_t{1} << level.shift) * bin;
    next[slice] = {magnitude, {static_cast<uint64_t>(needed), static_cast<uint64_t>(needed >> 64)}};
    thresholds.store_bits(slice, magnitude);
    const bool is_known = level.shift == 0 && magnitude != 0;
    quotas.store(slice, is_known ? ceil_div<Mass>(needed, level.magnitudes.mass(magnitude)) : 1);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
