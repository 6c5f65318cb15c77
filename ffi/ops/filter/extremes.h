// The least or greatest element of a window takes a logarithmic number of passes over a tile.
#pragma once

#include <algorithm>

#include "ops/filter/rank_filter.h"

namespace gpuops {

// Maps keys to *scores*, of which the greatest wins. NaN wins always, or if it is ignored never.
template <class Key>
class ExtremeScores {
 public:
  explicit ExtremeScores(const RankFilter& op)
      : last_(static_cast<Key>(op.codec.last_key())),
        flip_(op.rank == 0 ? last_ : 0),
        is_float_(op.codec.type().is_float()),
        last_score_(!is_float_       ? last_ ^ flip_
                    : op.ignores_nan ? 0
                                     : last_) {}

  GPUOPS_HOST_DEVICE Key score(Key key) const { return key == last_ ? last_score_ : key ^ flip_; }

  GPUOPS_HOST_DEVICE Key key(Key score) const {
    return score == last_score_ ? last_ : score ^ flip_;
  }

 private:
  Key last_;
  Key flip_;
  bool is_float_;
  Key last_score_;
};

// Calls `pass(distance)`, which must give each score of a tile the greater of itself and the one
// that much further on. Each then is the greatest of the window that starts at it.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Pass>
GPUOPS_HOST_DEVICE void for_each_doubling(Sides sizes, Sides steps, Pass pass) {
  GPUOPS_UNROLLED
  for (int axis = 0; axis < kWindowAxes; ++axis) {
    const int size = sizes[axis];
    GPUOPS_ROLLED
    for (int covered = 1; covered < size; covered *= 2) {
      pass(std::min(covered, size - covered) * steps[axis]);
    }
  }
}

}  // namespace gpuops
