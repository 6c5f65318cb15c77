#include "solver/cpu/block_pass.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cpu/vectorize.h"
#include "slices/cpu/reader.h"

namespace gpuops::cpu {
namespace {

// Separate sums, which a vector can hold without changing the order of any of them.
constexpr int kSums = 16;
constexpr uint8_t kChosen = 1, kSummed = 2;

// A byte for each key of a block, and room to read eight at a time.
using Flags = uint8_t[kKeyBlock + 8];

// Calls `visit(i)` for each key that is chosen. Few are, as a rule, so it looks at eight at once.
template <class Visit>
void for_each_chosen(Flags& flags, int64_t count, Visit visit) {
  std::memset(flags + count, 0, 8);
  for (int64_t first = 0; first < count; first += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, flags + first, 8);
    for (eight &= kChosen * 0x0101010101010101; eight != 0; eight &= eight - 1) {
      visit(first + std::countr_zero(eight) / 8);
    }
  }
}

// Flips `bits` in the flags of the keys above `cut`, and returns their number.
template <class Key>
int64_t flip_above(const Key* keys, int64_t count, Key cut, uint8_t bits,
                   uint8_t* __restrict flags) {
  Key above = 0;
  if (bits == 0) {
    for (int64_t i = 0; i < count; ++i) above += keys[i] > cut;
    return above;
  }
  uint16_t narrow = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint8_t is_above = keys[i] > cut;
    narrow += is_above;
    flags[i] ^= -is_above & bits;
  }
  return narrow;
}

}  // namespace

template <class Key>
void BlockPass<Key>::add(const Key* keys, const double* weights, int64_t count) const {
  findings.counts[Counts::kElements] += count;
  if (pass.kind == Pass::Kind::kWeigh) return add_to_bound(keys, weights, count);
  if (pass.kind == Pass::Kind::kPartition) return vectorized([&] { add_to_zones(keys, count); });
  if (pass.kind == Pass::Kind::kMoments) return vectorized([&] { add_to_moments(keys, count); });
  if (!pass.ordering.by_deviation) {
    return vectorized([&] { add_to_windows(keys, keys, weights, count); });
  }
  vectorized([&, ordering = pass.ordering] {
    alignas(64) uint64_t deviations[kKeyBlock];
    codec.template with_values<Key>([&](auto value) {
      for (int64_t i = 0; i < count; ++i) {
        deviations[i] = ordering.deviation_of(keys[i], value(keys[i]));
      }
    });
    add_to_windows(keys, deviations, nullptr, count);
  });
}

template <class Key>
template <class Ordered>
void BlockPass<Key>::add_to_windows(const Key* keys, const Ordered* ordered, const double* weights,
                                    int64_t count) const {
  const Windows own = windows;
  const auto low = static_cast<Ordered>(own.hull().low);
  const auto span = static_cast<Ordered>(own.hull().high - low);
  int64_t* const bins = findings.counts.data() + Counts::kFirst;
  alignas(64) Flags flags;
  for (int64_t i = 0; i < count; ++i) flags[i] = static_cast<Ordered>(ordered[i] - low) <= span;
  const bool only_counts = pass.kind == Pass::Kind::kHistogram && !pass.copies && !weights;
  if (only_counts && own.count == 1) {
    return for_each_chosen(flags, count,
                           [=](int64_t i) { ++bins[(ordered[i] - low) >> own.shift]; });
  }
  // A level at a time, so that the look-ups of many keys overlap.
  int chosen[kKeyBlock];
  int nodes[kKeyBlock];
  int size = 0;
  for_each_chosen(flags, count, [&](int64_t i) { chosen[size++] = static_cast<int>(i); });
  std::fill_n(nodes, size, 1);
  for (int level = 0; level < own.height; ++level) {
    for (int j = 0; j < size; ++j) nodes[j] = own.descend(nodes[j], ordered[chosen[j]]);
  }
  for (int j = 0; j < size; ++j) {
    const int i = chosen[j];
    const int bin = own.bin_at_leaf(nodes[j], ordered[i]);
    if (bin < 0) continue;
    if (pass.kind == Pass::Kind::kGather) {
      findings.gathered.push_back(ordered[i]);
    } else {
      bins[bin] +=
          weights == nullptr ? 1 : static_cast<int64_t>(pass.unit.count(Weight(weights[i])));
      if (pass.copies) candidates.add(keys[i]);
    }
  }
}

template <class Key>
void BlockPass<Key>::add_to_zones(const Key* keys, int64_t count) const {
  const auto flag_of = [](uint32_t treatment) -> uint8_t {
    return (treatment & Partition::kCopied) * kChosen + treatment / Partition::kSummed * kSummed;
  };
  alignas(64) Flags flags;
  std::memset(flags, flag_of(partition.first_treatment()), count);
  for (int i = 0; i < partition.cuts(); ++i) {
    findings.counts[Counts::kFirst + i] += flip_above<Key>(
        keys, count, partition.last_key_before_cut(i), flag_of(partition.change_at_cut(i)), flags);
  }
  if (partition.has_sums()) add_to_sums(keys, flags, count);
  CandidateBuffer<Key> own = candidates;
  for_each_chosen(flags, count, [&](int64_t i) { own.add(keys[i]); });
  candidates = own;
}

template <class Key>
void BlockPass<Key>::add_to_moments(const Key* keys, int64_t count) const {
  const Ordering ordering = pass.ordering;
  alignas(64) Flags flags;
  Key below = 0;
  Key kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    below += keys[i] < static_cast<Key>(ordering.kept.low);
    kept += ordering.keeps(keys[i]);
    flags[i] = ordering.keeps(keys[i]) * kSummed;
  }
  findings.counts[Counts::kBelow] += below;
  findings.counts[Counts::kKept] += kept;
  add_to_sums(keys, flags, count);
}

template <class Key>
void BlockPass<Key>::add_to_sums(const Key* keys, const uint8_t* flags, int64_t count) const {
  alignas(64) double offsets[kKeyBlock];
  codec.template with_values<Key>([&, center = pass.ordering.center](auto value) {
    for (int64_t i = 0; i < count; ++i) {
      const double offset = value(keys[i]) - center;
      offsets[i] = flags[i] & kSummed ? offset : 0;
    }
  });
  std::fill(offsets + count, offsets + round_up<int64_t>(count, kSums), 0);
  double sums[kSums] = {};
  double squares[kSums] = {};
  for (int64_t first = 0; first < count; first += kSums) {
    for (int i = 0; i < kSums; ++i) {
      sums[i] += offsets[first + i];
      squares[i] += offsets[first + i] * offsets[first + i];
    }
  }
  Sums total{};
  for (int i = 0; i < kSums; ++i) total = total + Sums{sums[i], squares[i]};
  findings.sums = findings.sums + total;
}

template <class Key>
void BlockPass<Key>::add_to_bound(const Key* keys, const double* weights, int64_t count) const {
  WeightTally tally;
  for (int64_t i = 0; i < count; ++i) {
    if (keys[i] <= codec.numbers().high) tally.add(Weight(weights[i]));
  }
  tally.report([&](int index, uint64_t amount) { findings.counts[index] += amount; });
}

template struct BlockPass<uint32_t>;
template struct BlockPass<uint64_t>;

}  // namespace gpuops::cpu
