// Converts elements to a type that the CPU computes with.
#pragma once

#include <cstdint>

#include "numeric/dtype.h"

namespace gpuops::cpu {

void widen(const void* elements, DType type, int64_t count, double* out);
// For elements of 8 or 16 bits.
void widen(const void* elements, DType type, int64_t count, float* out);

}  // namespace gpuops::cpu
