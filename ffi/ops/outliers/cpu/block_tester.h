#pragma once

#include <cstdint>

#include "ops/outliers/cpu/spread.h"
#include "ops/outliers/predicate.h"
#include "slices/padding.h"

namespace gpuops::cpu {

// A block's intervals and flags stay in the cache.
inline constexpr int64_t kBlock = 4096;
// Shorter runs do not fill a vector loop of their own.
inline constexpr int64_t kLongRun = 64;

// Clears the flags of those elements from `start` on that are the shard's padding.
inline void clear_padding(const Padding& padding, int64_t start, int64_t count, uint8_t* flags) {
  if (!padding.exists()) return;
  for (int64_t i = 0; i < count; ++i) {
    if (flags[i] != 0 && padding.contains(start + i)) flags[i] = 0;
  }
}

// Evaluates a predicate on blocks of at most kBlock consecutive elements.
template <class Bits>
class BlockTester {
 public:
  // A `direct` one uses no intervals (direct.h).
  BlockTester(const Predicate& predicate, bool direct) : predicate_(predicate), direct_(direct) {}

  // Works out the intervals of the elements from `start` on.
  void prepare(int64_t start, int64_t count);

  // Tests the elements from `start` on against the prepared intervals, giving a 0 or a 1 for each.
  void test(int64_t start, int64_t count, uint8_t* flags);

 private:
  void find_intervals();
  void to_native();
  void spread_intervals(int64_t start);
  const Bits* elements(int64_t start, int64_t count);

  const Predicate& predicate_;
  bool direct_;
  Runs runs_{};
  // Keys or native floats, indexed by run where runs are long, and otherwise by element.
  alignas(64) Bits low_[kBlock + kLongRun];
  alignas(64) Bits high_[kBlock + kLongRun];
  alignas(64) Bits gathered_[kBlock];
};

}  // namespace gpuops::cpu
