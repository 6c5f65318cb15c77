#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

enum class Kind : uint8_t { kUnsigned, kSigned, kFloat, kComplex };

struct DType {
  Kind kind;
  uint8_t bytes;
  uint8_t mantissa_bits = 0;

  // From its three bytes (type_word in _core/scalars.py).
  GPUOPS_HOST_DEVICE static DType of_word(uint32_t word) {
    return {static_cast<Kind>(word % 4), static_cast<uint8_t>(word >> 8),
            static_cast<uint8_t>(word >> 16)};
  }

  GPUOPS_HOST_DEVICE constexpr bool is_float() const { return kind == Kind::kFloat; }
  constexpr bool fits_double() const { return is_float() || bytes < 8; }
  constexpr bool operator==(const DType&) const = default;
};

inline constexpr DType kFloat8E4M3{Kind::kFloat, 1, 3};
inline constexpr DType kFloat8E5M2{Kind::kFloat, 1, 2};
inline constexpr DType kFloat16{Kind::kFloat, 2, 10};
inline constexpr DType kBFloat16{Kind::kFloat, 2, 7};
inline constexpr DType kFloat32{Kind::kFloat, 4, 23};
inline constexpr DType kFloat64{Kind::kFloat, 8, 52};

// Calls `body(Bits{})`, where Bits is the unsigned integer as wide as `type`.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Body>
GPUOPS_HOST_DEVICE auto with_width(DType type, Body body) {
  if (type.bytes == 4) return body(uint32_t{});
  if (type.bytes == 8) return body(uint64_t{});
  if (type.bytes == 2) return body(uint16_t{});
  return body(uint8_t{});
}

}  // namespace gpuops
