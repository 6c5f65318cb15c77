#include "ops/top/threshold.h"

#include <algorithm>

#include "ops/top/cpu/scores.h"
#include "runtime/cpu/parallel.h"

namespace gpuops {
namespace {

using cpu::kScoreBlock;

constexpr int64_t kChunksPerTask = 4;

// Some elements of a chunk, and how they compare with the threshold.
template <class Key>
struct Block {
  int64_t first;
  int64_t count;
  alignas(64) Key scores[kScoreBlock];
  alignas(64) uint8_t is_above[kScoreBlock];
  alignas(64) uint8_t is_tied[kScoreBlock];
};

template <class Key, class Visit>
void for_each_block(const Chunks& chunks, int64_t slice, const RowPart& part, Visit visit) {
  const Row& row = part.row;
  const int64_t end = std::min(row.length, part.first + Chunks::kLength);
  Block<Key> block;
  for (block.first = part.first; block.first < end; block.first += kScoreBlock) {
    block.count = std::min(kScoreBlock, end - block.first);
    cpu::read_scores(chunks.ranking, row, block.first, block.count, block.scores);
    cpu::vectorized([&] {
      const int64_t count = block.count;
      const Key threshold = chunks.threshold<Key>(slice);
      for (int64_t i = 0; i < count; ++i) {
        block.is_above[i] = block.scores[i] > threshold;
        block.is_tied[i] = block.scores[i] == threshold;
      }
      for (int64_t i = 0; row.where != nullptr && i < count; ++i) {
        block.is_above[i] &= row.where[block.first + i];
        block.is_tied[i] &= row.where[block.first + i];
      }
      visit(block);
    });
  }
}

// Calls `body(Key{}, slice, item)`.
template <class Body>
void for_each_item(const ThreadPool& pool, const Chunks& chunks, int64_t per_slice, Body body) {
  with_key_type(chunks.ranking.common, [&](auto key) {
    cpu::parallel_for(pool, chunks.slices * per_slice, kChunksPerTask,
                      [&](int64_t begin, int64_t end) {
                        for (int64_t i = begin; i < end; ++i)
                          body(key, i / per_slice, i % per_slice);
                      });
  });
}

int32_t count_flags(const uint8_t* flags, int64_t count) {
  uint16_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += flags[i];
  return sum;
}

}  // namespace

void Tally::run(const ThreadPool& pool) const {
  for_each_item(pool, on_host(), items.per_slice, [&]<class Key>(Key, int64_t slice, int64_t item) {
    const RowPart part = items.at(on_host(), slice, item);
    int32_t counts[2] = {};
    for_each_block<Key>(on_host(), slice, part, [&](const Block<Key>& block) {
      counts[0] += count_flags(block.is_above, block.count);
      counts[1] += count_flags(block.is_tied, block.count);
      if (part.row.mask != nullptr)
        cpu::write_flags(part.row, block.first, block.count, block.is_above);
    });
    for (int i = 0; i < 2; ++i)
      items.counts.store(2 * (slice * items.per_slice + item) + i, counts[i]);
  });
}

void Take::run(const ThreadPool& pool) const {
  const Chunks& chunks = on_host();
  for_each_item(pool, chunks, chunks.per_slice, [&]<class Key>(Key, int64_t slice, int64_t chunk) {
    Interval<int64_t> places = plan.places(chunks, slice, chunk);
    if (places.low == places.high) return;
    const RowPart part = chunks.at(slice, chunk);
    int64_t quota = plan.quotas.load(slice * chunks.per_slice + chunk);
    for_each_block<Key>(chunks, slice, part, [&](Block<Key>& block) {
      uint8_t* is_chosen = block.is_above;
      const bool has_ties = count_flags(block.is_tied, block.count) > 0;
      for (int64_t i = 0; has_ties && quota > 0 && i < block.count; ++i) {
        is_chosen[i] |= block.is_tied[i];
        quota -= block.is_tied[i];
      }
      if (!plan.lists()) return cpu::write_flags(part.row, block.first, block.count, is_chosen);
      for (int64_t i = 0; i < block.count; ++i) {
        if (is_chosen[i])
          plan.list(part.row, slice, places.low++, block.first + i, block.scores[i]);
      }
    });
  });
}

}  // namespace gpuops
