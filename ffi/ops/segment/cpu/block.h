#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/key_codec.h"

namespace gpuops::segment {

// The elements that are decoded at once, which the compiler does in vectors.
inline constexpr int kBlock = 64;

// Reads up to a block of elements from `first` on. Zeros fill it up.
template <class Word>
void load_block(const void* data, DType type, int64_t first, int64_t count, Word (&words)[kBlock]) {
  with_width_for<Word>(type, [&]<class Bits>(Bits) {
    const Bits* from = static_cast<const Bits*>(data) + first;
    if (count == kBlock) {
      for (int i = 0; i < kBlock; ++i) words[i] = from[i];
    } else {
      std::fill(std::copy_n(from, count, words), words + kBlock, 0);
    }
  });
}

}  // namespace gpuops::segment
