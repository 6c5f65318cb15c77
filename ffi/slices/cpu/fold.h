// Adds up a tile's numbers along the dimensions in which a result is broadcast: the reverse of an
// expansion.
#pragma once

#include <cstdint>
#include <vector>

#include "numeric/indexer.h"
#include "numeric/shape.h"
#include "slices/cpu/expansion.h"

namespace gpuops::cpu {

template <class From, class To>
void add_to(const From* __restrict from, int64_t count, To* __restrict to) {
  for (int64_t i = 0; i < count; ++i) to[i] += from[i];
}

class Fold {
 public:
  // What one thread needs.
  struct Space {
    Scratch all[3];

    explicit Space(int64_t size) : all{Scratch(2 * size), Scratch(2 * size), Scratch(2 * size)} {}
  };

  Fold(ShapeView shape, ShapeView strides);

  // The totals that the first `count` elements reach, if they are whole rows of the shape.
  int reach(int count) const { return static_cast<int>(totals_.offset(count - 1)) + 1; }

  bool changes_nothing() const { return totals_.is_identity(); }

  // Takes a number for each element of the shape, and gives their sums, which must have 16 bits.
  const uint16_t* operator()(const uint8_t* numbers, const Space& space) const;

 private:
  // A dimension that is summed over.
  struct Summed {
    int extent;
    int stride;
  };

  const uint16_t* add_stretches(const uint8_t* numbers, uint16_t* totals) const;
  const uint16_t* add_windows(const uint8_t* numbers, const Space& space) const;

  int size_;
  Indexer totals_;
  std::vector<Summed> summed_;
  // Picks each slice's first element.
  Expansion firsts_{{}, {}, 1};
};

}  // namespace gpuops::cpu
