// A cursor follows the quantile through the ranks that are in the window, of which it passes at
// most two at each step. Any number of others may lie between those, so the set can skip its gaps.
#include "ops/filter/rolling.h"

#include <vector>

#include "runtime/cpu/parallel.h"

namespace gpuops {
namespace {

// Each level has a bit for each word of the one below that is not 0.
class SkippingSet {
 public:
  void reset(uint32_t size) {
    levels_.resize(bit_width(size) / 6 + 1);
    for (auto& words : levels_) words.assign((size /= 64) + 1, 0);
  }

  void toggle(uint32_t member) {
    for (auto& words : levels_) {
      uint64_t& word = words[member / 64];
      const uint64_t others = word & ~(uint64_t{1} << member % 64);
      word ^= uint64_t{1} << member % 64;
      if (others != 0) return;
      member /= 64;
    }
  }

  // The nearest member above a value, or below it. There must be one.
  template <bool kRises>
  uint32_t beyond(uint32_t value) const {
    const auto nearest = [](uint32_t index, uint64_t word) -> uint32_t {
      return 64 * index + (kRises ? std::countr_zero(word) : 63 - std::countl_zero(word));
    };
    for (int level = 0;; ++level, value /= 64) {
      const uint64_t side = kRises ? ~uint64_t{1} << value % 64 : ~(~uint64_t{0} << value % 64);
      const uint64_t word = levels_[level][value / 64] & side;
      if (word == 0) continue;
      value = nearest(value / 64, word);
      while (level-- > 0) value = nearest(value, levels_[level][value]);
      return value;
    }
  }

 private:
  std::vector<std::vector<uint64_t>> levels_;
};

// Ranks count from 1 here. The set always has 0, where the cursor starts, and one after the last.
template <class Bits>
void roll(const RollingQuantile& op, int64_t block, std::vector<uint32_t>& ranks,
          SkippingSet& set) {
  const int32_t* order = op.order + block * op.block_length;
  const uint32_t numbers =
      partition_point(op.block_length, [&](int rank) { return op.is_number<Bits>(block, rank); });
  for (int i = 0; i < op.block_length; ++i) ranks[order[i]] = i + 1;
  set.reset(numbers + 2);
  set.toggle(0), set.toggle(numbers + 1);
  uint32_t cursor = 0;
  // The members before the cursor, of which 0 counts as -1, and the numbers in the window.
  int below = -1, count = 0;
  const auto toggle = [&](uint32_t rank, int change) {
    if (rank > numbers) return;
    if (rank == cursor) cursor = set.beyond<true>(cursor), ++below;
    set.toggle(rank);
    below += rank < cursor ? change : 0;
    count += change;
  };
  const auto find = [&](int skipped) {
    for (; below < skipped; ++below) cursor = set.beyond<true>(cursor);
    for (; below > skipped; --below) cursor = set.beyond<false>(cursor);
    return static_cast<int>(cursor - 1);
  };
  const int64_t start = block % op.blocks_per_line * op.step;
  const int64_t offset = block / op.blocks_per_line * op.length + start;
  const int64_t results = std::min<int64_t>(op.step, op.length - start);
  for (int index = 0, first = 0, end = 0; index < results; ++index) {
    for (; end < op.end_of(index); ++end) toggle(ranks[end], 1);
    for (; first < op.first_of(index); ++first) toggle(ranks[first], -1);
    op.write<Bits>(block, index, offset + index, count, find);
  }
}

}  // namespace

void RollingQuantile::run(const ThreadPool& pool) const {
  const int64_t grain = cpu::kTaskBytes / 16 / (block_length + 1) + 1;
  with_width(type, [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, block_count, grain, [&](int64_t begin, int64_t end) {
      std::vector<uint32_t> ranks(block_length);
      SkippingSet set;
      for (int64_t block = begin; block < end; ++block) roll<Bits>(*this, block, ranks, set);
    });
  });
}

}  // namespace gpuops
