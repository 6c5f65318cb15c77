// From elements in device memory to keys in registers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "numeric/key_codec.h"

namespace gpuops::cuda {

// KeyCodec::key for float32, in two integer instructions, which are what limits a pass. Adding -0
// changes no number, and turns every NaN into 0x7fffffff. The key is then bits ^ (sign | top bit).
__device__ inline uint32_t float32_key(uint32_t bits, float zero = -0.0f) {
  asm("{ .reg .s32 sign; add.rn.f32 %0, %0, %1; shr.s32 sign, %0, 31;"
      "  lop3.b32 %0, %0, sign, 0x80000000, 0x1e; }"
      : "+r"(bits)
      : "f"(zero));
  return bits;
}

template <class Bits, class Lane>
__device__ void load_quad(const Bits* aligned, Lane* lanes) {
  if constexpr (sizeof(Bits) == 8) {
    const auto* halves = reinterpret_cast<const ulonglong2*>(aligned);
    const ulonglong2 loaded[] = {__ldg(halves), __ldg(halves + 1)};
    memcpy(lanes, loaded, sizeof(loaded));
  } else {
    using Quad = std::conditional_t<sizeof(Bits) == 4, uint4,
                                    std::conditional_t<sizeof(Bits) == 2, ushort4, uchar4>>;
    const Quad loaded = __ldg(reinterpret_cast<const Quad*>(aligned));
    lanes[0] = loaded.x, lanes[1] = loaded.y, lanes[2] = loaded.z, lanes[3] = loaded.w;
  }
}

// KeyCodec::magnitude and KeyCodec::key, with one branch for all the elements. With a `zero` of +0,
// float32 and bfloat16 give both their zeros its key.
template <class Key, int kCount>
__device__ void convert_to_keys(const KeyCodec& codec, Key (&elements)[kCount],
                                float zero = -0.0f) {
  const auto each = [&](auto change) {
#pragma unroll
    for (Key& element : elements) element = change(element);
  };
  const DType type = codec.type();
  const auto low_bits = static_cast<Key>(codec.last_key() / 2);
  if (type.is_float()) {
    if (codec.is_absolute()) each([&](Key bits) { return bits & low_bits; });
    if constexpr (sizeof(Key) == 4) {
      if (type.bytes == 4) return each([=](Key bits) { return float32_key(bits, zero); });
      if (type == DType{kBFloat16})
        return each([=](Key bits) { return float32_key(bits << 16, zero) >> 16; });
      each([=, largest = codec.largest_magnitude(), all = 2 * low_bits + 1](Key bits) {
        return (bits & low_bits) > largest ? all : bits ^ (bits > low_bits ? all : low_bits + 1);
      });
    } else {
      each([&](Key bits) { return codec.key(bits); });
    }
  } else if (codec.is_absolute()) {
    each([&](Key bits) { return codec.magnitude(bits); });
  } else if (type.kind == Kind::kSigned) {
    each([&](Key bits) { return bits ^ (low_bits + 1); });
  }
}

}  // namespace gpuops::cuda
