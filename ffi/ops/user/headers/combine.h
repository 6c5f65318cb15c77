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

}  // namespace gpuops::user
