// A tile is sorted once. A window is then a set of ranks, which changes little from one output to
// the next, and a cursor follows the wanted one.
#pragma once

#include <cstdint>

#include "numeric/bits.h"

namespace gpuops {

inline constexpr uint32_t kRanksPerWord = 32;

GPUOPS_HOST_DEVICE int rank_word_count(int keys) { return keys / int{kRanksPerWord} + 1; }

template <int kCursors, bool kCountsNans = true>
class RankSet {
 public:
  // Starts empty, in words that lie `pitch` apart. Of the keys, the first `numbers` are not NaN.
  GPUOPS_KERNEL RankSet(uint32_t* words, uint32_t pitch, int keys, uint32_t numbers)
      : words_(words), pitch_(pitch), numbers_(numbers) {
    for (int i = 0; i < rank_word_count(keys); ++i) word_of(i * kRanksPerWord) = 0;
    for (Cursor& cursor : cursors_) cursor = {numbers / 2 / kRanksPerWord * kRanksPerWord, 0};
  }

  GPUOPS_KERNEL int nans() const { return nans_; }

  // Adds a rank with a change of 1, or removes it with -1.
  GPUOPS_KERNEL void toggle(uint32_t rank, int change) {
#ifdef __CUDA_ARCH__
    // Nothing waits for an atomic, as it would for a load.
    atomicXor(&word_of(rank), 1u << rank % kRanksPerWord);
#else
    word_of(rank) ^= 1u << rank % kRanksPerWord;
#endif
    for (Cursor& cursor : cursors_) cursor.below += rank < cursor.rank ? change : 0;
    if (kCountsNans) nans_ += rank >= numbers_ ? change : 0;
  }

  // The member that has so many before it.
  GPUOPS_KERNEL uint32_t find(int skipped, int cursor) {
    auto& [rank, below] = cursors_[kCursors == 1 ? 0 : cursor];
    while (below > skipped) below -= count_bits(word_of(rank -= kRanksPerWord));
    for (;; rank += kRanksPerWord) {
      const uint32_t word = word_of(rank);
      if (below + count_bits(word) > skipped) return rank + find_bit(word, skipped - below);
      below += count_bits(word);
    }
  }

 private:
  // The first rank of a word, and how many members lie before that.
  struct Cursor {
    uint32_t rank;
    int below;
  };

  GPUOPS_KERNEL uint32_t& word_of(uint32_t rank) const {
    const uint32_t index = rank / kRanksPerWord * pitch_;
    return words_[index];
  }

  uint32_t* words_;
  uint32_t pitch_;
  uint32_t numbers_;
  Cursor cursors_[kCursors];
  int nans_ = 0;
};

}  // namespace gpuops
