#include "ops/top/top_k.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "collective/cpu/radix_sort.h"
#include "numeric/ranks.h"
#include "ops/top/cpu/choose.h"
#include "ops/top/cpu/scores.h"
#include "slices/cpu/side_by_side.h"

namespace gpuops {
namespace {

using cpu::kScoreBlock;

constexpr int64_t kElementsPerTask = int64_t{1} << 16;

template <class Key>
void halve(const Key* __restrict scores, int64_t pairs, Key* __restrict maxima) {
  for (int64_t i = 0; i < pairs; ++i) maxima[i] = std::max(scores[2 * i], scores[2 * i + 1]);
}

constexpr int kMostCounted = 64;

// For short slices: an element's place is the number that beat it.
template <class Key>
void rank_by_counting(const TopK& op, const cpu::SideBySide& lanes) {
  constexpr int kLanes = cpu::SideBySide::kLanes;
  const Ranking ranking = op.ranking;
  const SlicedOperand& x = op.rows.x;
  const int size = lanes.size();
  alignas(64) Key scores[kMostCounted * kLanes];
  alignas(64) uint8_t places[kMostCounted * kLanes];
  with_width_for<Key>(x.type, [&]<class Bits>(Bits) {
    lanes.read(static_cast<const Bits*>(x.data), x.start, x.element, scores);
  });
  cpu::convert_to_keys(ranking.codec, size, scores);
  for (int i = 0; i < size; ++i) scores[i] = ranking.score(scores[i]);
  for (int row = 0; row < size; row += kLanes) {
    Key own[kLanes] = {};
    for (int rival = 0; rival < row; rival += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane)
        own[lane] += scores[rival + lane] >= scores[row + lane];
    }
    for (int rival = row + kLanes; rival < size; rival += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane)
        own[lane] += scores[rival + lane] > scores[row + lane];
    }
    std::copy_n(own, kLanes, places + row);
  }

  if (op.is_mask()) {
    uint8_t k[kLanes] = {};
    for (int lane = 0; lane < lanes.count; ++lane) k[lane] = op.k_of(lanes.first + lane);
    for (int row = 0; row < size; row += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) places[row + lane] = places[row + lane] < k[lane];
    }
    return lanes.write(places, op.rows.mask_start, x.element, op.rows.mask);
  }
  for (int lane = 0; lane < lanes.count; ++lane) {
    uint8_t order[kMostCounted] = {};
    for (int i = 0; i < lanes.length; ++i) order[places[i * kLanes + lane]] = i;
    const Row row = op.rows[lanes.first + lane];
    const int64_t start = op.list_start(lanes.first + lane);
    for (int place = 0; place < op.k; ++place) op.list<Key>(row, start, place, order[place]);
  }
}

// One thread's work on one slice after another. There is no limit to what it can search, so one
// level of maxima will do, and it needs no plan from Python.
template <class Key>
class Worker {
 public:
  Worker(const TopK& op, const ThreadPool& pool) : op_(op), pool_(pool) {}

  void take(int64_t slice) {
    const Row row = op_.rows[slice];
    const int64_t k = op_.k_of(slice);
    const int bits = group_bits(row.length, k);
    if (bits == 0) {
      scores_.resize(row.length);
      for_each_block(row, [&](int64_t first, int64_t count) {
        cpu::read_scores(op_.ranking, row, first, count, &scores_[first]);
      });
    } else {
      read_best_groups(row, k, bits);
    }
    const auto chosen = chooser_.choose(scores_, k);
    const auto index_of = [&](int64_t place) {
      return bits == 0 ? place : groups_[place >> bits] << bits | (place & ((1 << bits) - 1));
    };
    if (op_.is_mask()) {
      flags_.assign(row.length, 0);
      for (const int64_t place : chosen) flags_[index_of(place)] = 1;
      return cpu::write_flags(row, 0, row.length, flags_.data());
    }
    entries_.resize(k);
    for (int64_t i = 0; i < k; ++i) entries_[i] = {~scores_[chosen[i]], index_of(chosen[i])};
    sort_entries();
    const int64_t start = op_.list_start(slice);
    for (int64_t i = 0; i < k; ++i)
      op_.list<Key>(row, start, i, entries_[i].second, ~entries_[i].first);
  }

 private:
  static constexpr int64_t kFewestGrouped = 2048;
  static constexpr int64_t kFewestForRadixSort = 64;

  // There are about as many maxima as elements in the chosen groups. Zero means no groups.
  static int group_bits(int64_t length, int64_t k) {
    if (length < kFewestGrouped || k == 0) return 0;
    const int bits = std::min(bit_width(length / k) / 2, bit_width(kScoreBlock) - 1);
    return bits < TopK::kFewestGroupBits ? 0 : bits;
  }

  template <class Body>
  void for_each_block(const Row& row, Body body) const {
    const auto of_range = [&](int64_t begin, int64_t end) {
      for (int64_t first = begin; first < end; first += kScoreBlock) {
        body(first, std::min(kScoreBlock, end - first));
      }
    };
    if (row.length <= 4 * kElementsPerTask) return of_range(0, row.length);
    cpu::parallel_for(pool_, row.length, kElementsPerTask, of_range);
  }

  void read_best_groups(const Row& row, int64_t k, int bits) {
    const int64_t group = int64_t{1} << bits;
    scores_.resize(ceil_div(row.length, group));
    for_each_block(row, [&](int64_t first, int64_t count) {
      alignas(64) Key halves[2][kScoreBlock];
      const int64_t padded = round_up(count, group);
      cpu::read_scores(op_.ranking, row, first, count, halves[0]);
      std::fill(halves[0] + count, halves[0] + padded, 0);
      cpu::vectorized([&] {
        for (int i = 0; i < bits; ++i) halve(halves[i % 2], padded >> (i + 1), halves[1 - i % 2]);
      });
      std::copy_n(halves[bits % 2], padded >> bits, &scores_[first >> bits]);
    });
    const auto chosen = chooser_.choose(scores_, k);
    groups_.assign(chosen.begin(), chosen.end());
    // Only the last group can be short.
    scores_.resize((k - 1) * group + std::min(group, row.length - groups_.back() * group));
    for (int64_t i = 0; i < k; ++i) {
      const int64_t count = std::min(group, std::ssize(scores_) - i * group);
      cpu::read_scores(op_.ranking, row, groups_[i] * group, count, &scores_[i * group]);
    }
  }

  // They come in the order of their indices.
  void sort_entries() {
    if (std::ssize(entries_) < kFewestForRadixSort)
      return std::sort(entries_.begin(), entries_.end());
    cpu::radix_sort(entries_, spare_);
  }

  const TopK& op_;
  const ThreadPool& pool_;
  cpu::Chooser<Key> chooser_;
  std::vector<Key> scores_;
  std::vector<int64_t> groups_;
  std::vector<uint8_t> flags_;
  std::vector<std::pair<Key, int64_t>> entries_, spare_;
};

}  // namespace

void TopK::run(const ThreadPool& pool) const {
  if (!has_work()) return;
  with_key_type(ranking.common, [&]<class Key>(Key) {
    if (rows.length <= kMostCounted) {
      return cpu::side_by_side(pool, rows.count, rows.length, [&](const cpu::SideBySide& lanes) {
        cpu::vectorized([&] { rank_by_counting<Key>(*this, lanes); });
      });
    }
    const int64_t grain = ceil_div(kElementsPerTask, rows.length);
    cpu::parallel_for(pool, rows.count, grain, [&](int64_t begin, int64_t end) {
      Worker<Key> worker(*this, pool);
      for (int64_t slice = begin; slice < end; ++slice) worker.take(slice);
    });
  });
}

}  // namespace gpuops
