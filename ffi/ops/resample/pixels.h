// Between an image's dtype and the float type, Real, of the arithmetic.
#pragma once

#include <cmath>
#include <type_traits>

#include "numeric/format.h"
#include "numeric/portable.h"

namespace gpuops {

// Calls `body(Format<Bits>)`, provided that Real is at least as wide as the type.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Real, class Body>
GPUOPS_HOST_DEVICE void with_pixel_format(DType type, Body body) {
  if (type.bytes == sizeof(Real)) {
    body(Format<std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>>(type));
  } else if (type.bytes == 2) {
    body(Format<uint16_t>(type));
  } else if (type.bytes == 1) {
    body(Format<uint8_t>(type));
  } else if constexpr (sizeof(Real) == 8) {
    body(Format<uint32_t>(type));
  }
}

template <class Real, class Bits>
GPUOPS_HOST_DEVICE Real pixel_value(Format<Bits> format, Bits bits) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Bits) < 4) {
    if (format.is_float()) return format.template narrow_value<float>(bits);
  }
#endif
  if constexpr (sizeof(Real) == 8) {
    return format.to_double(bits);
  } else {
    return format.to_float(bits);
  }
}

// An integer rounds half away from zero, and saturates. NaN becomes 0.
template <class Bits, class Real>
GPUOPS_HOST_DEVICE Bits nearest_pixel(Format<Bits> format, Real value) {
  if (format.is_float()) return format.nearest(value);
  const Real whole = std::round(value);
  const auto half = static_cast<Real>(Format<Bits>::kTopBit);
  const Real low = format.is_signed() ? -half : 0;
  const bool is_within = whole > low && whole < low + 2 * half;
  using Size = std::conditional_t<sizeof(Bits) < 4, int, Bits>;
  const auto size = static_cast<Bits>(static_cast<Size>(is_within ? std::fabs(whole) : 0));
  const Bits end = format.from_key(whole > low ? Format<Bits>::kAllBits : 0);
  return is_within || whole != whole ? (whole < 0 ? 0 - size : size) : end;
}

template <class Real>
GPUOPS_OUTLINED void write_pixel(void* pixels, DType type, int64_t index, Real value) {
  with_pixel_format<Real>(type, [&]<class Bits>(Format<Bits> format) {
    static_cast<Bits*>(pixels)[index] = nearest_pixel(format, value);
  });
}

}  // namespace gpuops
