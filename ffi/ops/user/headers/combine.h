// The ways to combine that have a name. As in NumPy, NaN wins a minimum and a maximum.
#pragma once

#include "numeric/portable.h"

namespace gpuops::user {

template <class T>
GPUOPS_KERNEL T minimum(T a, T b) {
  return (b < a) | (b != b) ? b : a;
}

template <class T>
GPUOPS_KERNEL T maximum(T a, T b) {
  return (b > a) | (b != b) ? b : a;
}

#if __CUDA_ARCH__ >= 800

GPUOPS_KERNEL float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

GPUOPS_KERNEL float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

#endif

}  // namespace gpuops::user
