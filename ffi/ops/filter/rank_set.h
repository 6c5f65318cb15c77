// A tile is sorted once. A window is then a set of ranks, which changes little from one output to
// the next, and a cursor follows the wanted one.
#pragma once

#include <cstdint>

#include "numeric/bits.h"

namespace gpuops {

class RankSet {
 public:
  static constexpr uint32_t kWordBits = 32;

  GPUOPS_HOST_DEVICE static int word_count(int keys) { return keys / int{kWordBits} + 1; }

  // Starts empty, in words that lie `pitch` apart. Of the keys, the first `numbers` are not NaN.
  GPUOPS_KERNEL RankSet(uint32_t* words, uint32_t pitch, int keys, uint32_t numbers)
      : words_(words), pitch_(pitch), numbers_(numbers), cursor_(numbers / 2 / kWordBits * kWordBits) {
    for (int i = 0; i < word_count(keys); ++i) words_[i * pitch_] = 0;
  }

  GPUOPS_KERNEL int nans() const { return nans_; }

  // Adds a rank with a change of 1, or removes it with -1.
  template <bool kCountsNans = true>
  GPUOPS_KERNEL void toggle(uint32_t rank, int change) {
#ifdef __CUDA_ARCH__
    // Nothing waits for an atomic, as it would for a load.
    atomicXor(&word_of(rank), 1u << rank % kWordBits);
#else
    word_of(rank) ^= 1u << rank % kWordBits;
#endif
    below_ += rank < cursor_ ? change : 0;
    if (kCountsNans) nans_ += rank >= numbers_ ? change : 0;
  }

  // The member that has so many before it.
  GPUOPS_KERNEL uint32_t find(int skipped) {
    while (below_ > skipped) below_ -= count_bits(word_of(cursor_ -= kWordBits));
    for (;; cursor_ += kWordBits) {
      const uint32_t word = word_of(cursor_);
      if (below_ + count_bits(word) > skipped) return cursor_ + find_bit(word, skipped - below_);
      below_ += count_bits(word);
    }
  }

 private:
  GPUOPS_KERNEL uint32_t& word_of(uint32_t rank) const { return words_[rank / kWordBits * pitch_]; }

  uint32_t* words_;
  uint32_t pitch_;
  uint32_t numbers_;
  // The first rank of a word, and how many members lie before that.
  uint32_t cursor_;
  int below_ = 0;
  int nans_ = 0;
};

}  // namespace gpuops
