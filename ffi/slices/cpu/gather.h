#pragma once

#include <algorithm>
#include <cstdint>

#include "slices/operand.h"

namespace gpuops::cpu {

inline bool lies_in_order(const Operand& operand, int64_t start, int64_t count) {
  return operand.indexer.step() == 1 && operand.indexer.stretch_from(start) >= count;
}

// Copies `count` consecutive elements of a broadcast operand to `out`, through `convert`.
template <class Bits, class Out, class Convert>
void gather(const Operand& operand, int64_t start, int64_t count, Out* __restrict out,
            Convert convert) {
  const Indexer& indexer = operand.indexer;
  const int64_t step = indexer.step();
  for (int64_t done = 0; done < count;) {
    const int64_t length = std::min(count - done, indexer.stretch_from(start + done));
    const Bits* source = operand.elements<Bits>() + indexer.offset(start + done);
    if (step == 0) {
      std::fill_n(out + done, length, convert(*source));
    } else if (step == 1) {
      for (int64_t i = 0; i < length; ++i) out[done + i] = convert(source[i]);
    } else {
      for (int64_t i = 0; i < length; ++i) out[done + i] = convert(source[i * step]);
    }
    done += length;
  }
}

void gather_values(const Operand& operand, int64_t start, int64_t count, double* out);
// For an array of float32, or of anything narrower.
void gather_values(const Operand& operand, int64_t start, int64_t count, float* out);
// For an array of 8-bit or 16-bit integers.
void gather_values(const Operand& operand, int64_t start, int64_t count, int32_t* out);

}  // namespace gpuops::cpu
