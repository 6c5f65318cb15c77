// float16 and bfloat16, with which a body computes as float.
#pragma once

#include <cstdint>

#include "ops/user/headers/elements.h"

#ifndef __CUDACC__
#include "numeric/format.h"
#endif

namespace gpuops::user {

enum class Float16 : uint16_t {};
enum class BFloat16 : uint16_t {};

#ifdef __CUDACC__

// NVIDIA's headers would take longer to compile than all the rest.
template <>
struct Element<Float16> {
  using Value = float;

  GPUOPS_KERNEL static float load(Float16 stored) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<uint16_t>(stored)));
    return value;
  }

  GPUOPS_KERNEL static Float16 store(float value) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return static_cast<Float16>(bits);
  }
};

template <>
struct Element<BFloat16> {
  using Value = float;

  GPUOPS_KERNEL static float load(BFloat16 stored) {
    return __uint_as_float(static_cast<uint32_t>(stored) << 16);
  }

  GPUOPS_KERNEL static BFloat16 store(float value) {
    uint16_t bits;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const uint32_t wide = __float_as_uint(value);
    bits = value != value ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
    return static_cast<BFloat16>(bits);
  }
};

#else

template <class Stored, const DType& kType>
struct NarrowFloat {
  using Value = float;

  static float load(Stored stored) {
    return Format<uint16_t>(kType).float_value<float>(static_cast<uint16_t>(stored));
  }

  static Stored store(float value) {
    return static_cast<Stored>(Format<uint16_t>(kType).nearest(value));
  }
};

template <>
struct Element<Float16> : NarrowFloat<Float16, kFloat16> {};
template <>
struct Element<BFloat16> : NarrowFloat<BFloat16, kBFloat16> {};

#endif

}  // namespace gpuops::user
