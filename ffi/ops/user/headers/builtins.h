// What a body may use on both back ends, with CUDA's meaning.
#pragma once

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#ifndef __CUDACC__

#include <stdio.h>
#include <stdlib.h>

#include <cmath>
#include <cstdint>

#define __host__
#define __device__
#define __forceinline__ inline

// A NaN loses to a number.
template <class A, class B>
auto min(A a, B b) -> decltype(a + b) {
  return (b < a) | (a != a) ? b : a;
}

template <class A, class B>
auto max(A a, B b) -> decltype(a + b) {
  return (b > a) | (a != a) ? b : a;
}

// Templates, since some C libraries declare these too.
template <class = void>
float rsqrtf(float x) {
  return 1 / sqrtf(x);
}

template <class T>
auto rsqrt(T x) {
  return 1 / sqrt(x);
}

#endif
