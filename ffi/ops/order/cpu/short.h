// Sorts short slices side by side.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "collective/batcher.h"
#include "ops/order/sorted_clip.h"
#include "ops/order/statistic.h"
#include "slices/cpu/side_by_side.h"

namespace gpuops::cpu {

inline constexpr int kLongestSorted = 256;

template <class Key>
class SortedLanes {
 public:
  using Network = std::vector<std::pair<int, int>>;

  SortedLanes(const Slices& slices, const SideBySide& lanes, const Network& network)
      : slices_(slices), lanes_(lanes) {
    vectorized([&] {
      read();
      for (const auto& [i, j] : network) exchange(keys_ + i * kLanes, keys_ + j * kLanes);
    });
  }

  void solve(const Statistic<QuantileParameters>& op) const {
    const QuantileParameters& parameters = op.parameters;
    bool are_usual = true;
    for (int lane = 0; lane < lanes_.count; ++lane) are_usual &= sorted(lane).is_usual(parameters);
    if (are_usual) {
      return answer_usual(parameters, [&](auto answer) {
        for (int lane = 0; lane < lanes_.count; ++lane) answer(sorted(lane));
      });
    }
    std::vector<uint64_t> totals(parameters.has_weights ? lanes_.size() : 0);
    for (int lane = 0; lane < lanes_.count; ++lane) sorted(lane, totals.data()).solve(parameters);
  }

  // The Clipper stays in registers only if nothing is called.
  __attribute__((flatten)) void solve(const Statistic<ClipParameters>& op) const {
    for (int lane = 0; lane < lanes_.count; ++lane)
      SortedClip<false, Key, kLanes>(op.parameters, sorted(lane)).solve();
  }

 private:
  static constexpr int kLanes = SideBySide::kLanes;

  SortedSlice<Key, kLanes> sorted(int lane, uint64_t* totals = nullptr) const {
    return {slices_, lanes_.first + lane, keys_ + lane, lengths_[lane], totals};
  }

  template <class Body>
  void each(Body body) const {
    for (int row = 0, end = lanes_.size(); row < end; row += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) body(row + lane, lane);
    }
  }

  // What a slice does not include sorts last.
  void read() {
    const SlicedOperand &x = slices_.x, &where = slices_.where;
    with_width_for<Key>(x.type, [&]<class Bits>(Bits) {
      lanes_.read(static_cast<const Bits*>(x.data), x.start, x.element, keys_);
    });
    convert_to_keys(slices_.codec, lanes_.size(), keys_);
    std::fill_n(lengths_, kLanes, lanes_.length);
    if (!where.exists) return;
    alignas(64) uint8_t flags[kLongestSorted * kLanes];
    lanes_.read(static_cast<const uint8_t*>(where.data), where.start, where.element, flags);
    each([&](int i, int lane) {
      keys_[i] = flags[i] != 0 ? keys_[i] : ~Key{0};
      lengths_[lane] -= flags[i] == 0;
    });
  }

  static void exchange(Key* __restrict first, Key* __restrict second) {
#pragma GCC unroll 1
    for (int lane = 0; lane < kLanes; ++lane) {
      const Key a = first[lane];
      const Key b = second[lane];
      first[lane] = std::min(a, b);
      second[lane] = std::max(a, b);
    }
  }

  const Slices& slices_;
  SideBySide lanes_;
  int lengths_[kLanes];
  alignas(64) Key keys_[kLongestSorted * kLanes];
};

template <class Key, class Parameters>
void solve_short(const Statistic<Parameters>& op, const ThreadPool& pool) {
  const auto length = static_cast<int>(op.slices.length);
  typename SortedLanes<Key>::Network network;
  for_each_comparator(length, [&](int i, int j) { network.emplace_back(i, j); });
  side_by_side(pool, op.slices.count, length, [&](const SideBySide& lanes) {
    SortedLanes<Key>(op.slices, lanes, network).solve(op);
  });
}

}  // namespace gpuops::cpu
