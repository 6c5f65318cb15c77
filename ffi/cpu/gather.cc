#include "cpu/gather.h"

#include <bit>

#include "common/format.h"
#include "cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

template <class Out>
void gather_narrow_integers(const Operand& operand, int64_t start, int64_t count, Out* out) {
  const auto widen = [&]<class Integer>(Integer) {
    gather<Integer>(operand, start, count, out, [](Integer value) -> Out { return value; });
  };
  const bool is_signed = operand.type.kind == Kind::kSigned;
  if (operand.type.bytes == 1) return is_signed ? widen(int8_t{}) : widen(uint8_t{});
  return is_signed ? widen(int16_t{}) : widen(uint16_t{});
}

// Format widens to float64, which fills only half as many lanes.
float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

float from_float16(uint16_t bits) {
  const uint32_t magnitude = bits & 0x7fffU;
  const float finite = std::bit_cast<float>(magnitude << 13) * 0x1p112F;
  const uint32_t special = magnitude >= 0x7c00U ? 0x7f800000U : 0;
  return std::bit_cast<float>(std::bit_cast<uint32_t>(finite) | special | (bits & 0x8000U) << 16);
}

}  // namespace

void gather_values(const Operand& operand, int64_t start, int64_t count, double* out) {
  vectorized([&] {
    if (operand.is_host_scalar) {
      std::fill_n(out, count, operand.number(0).to_double());
      return;
    }
    with_width(operand.type, [&]<class Bits>(Bits) {
      const Format<Bits> format(operand.type);
      gather<Bits>(operand, start, count, out,
                   [format](Bits bits) { return format.to_double(bits); });
    });
  });
}

void gather_values(const Operand& operand, int64_t start, int64_t count, float* out) {
  vectorized([&] {
    if (operand.type == kFloat32) {
      gather<float>(operand, start, count, out, [](float value) { return value; });
    } else if (operand.type == kBFloat16) {
      gather<uint16_t>(operand, start, count, out, [](auto bits) { return from_bfloat16(bits); });
    } else if (operand.type == kFloat16) {
      gather<uint16_t>(operand, start, count, out, [](auto bits) { return from_float16(bits); });
    } else {
      gather_narrow_integers(operand, start, count, out);
    }
  });
}

void gather_values(const Operand& operand, int64_t start, int64_t count, int32_t* out) {
  vectorized([&] { gather_narrow_integers(operand, start, count, out); });
}

}  // namespace gpuops::cpu
