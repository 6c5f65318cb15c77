#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/top/ranking.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/row_keys.h"

namespace gpuops::cpu {

// So many scores stay in the first-level cache.
inline constexpr int64_t kScoreBlock = 2048;

template <class Key>
void read_scores(const Ranking& ranking, const Row& row, int64_t first, int64_t count,
                 Key* scores) {
  read_keys(ranking, row, first, count, scores);
  vectorized([ranking, count, scores] {
    const Ranking own = ranking;
    const int64_t size = count;
    for (int64_t i = 0; i < size; ++i) scores[i] = own.score(scores[i]);
  });
}

inline void write_flags(const Row& row, int64_t first, int64_t count, const uint8_t* flags) {
  if (row.is_contiguous()) {
    std::copy_n(flags, count, row.mask + first);
  } else {
    for (int64_t i = 0; i < count; ++i) row.mask[row.offset(first + i)] = flags[i];
  }
}

}  // namespace gpuops::cpu
