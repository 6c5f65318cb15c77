#include "slices/cpu/gather.h"

#include <type_traits>

#include "numeric/format.h"
#include "runtime/cpu/vectorize.h"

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

// A constant type lets the compiler simplify the conversion.
template <DType kType>
void gather_narrow_floats(const Operand& operand, int64_t start, int64_t count, float* out) {
  using Bits = std::conditional_t<kType.bytes == 1, uint8_t, uint16_t>;
  gather<Bits>(operand, start, count, out,
               [](Bits bits) { return Format<Bits>(kType).to_float(bits); });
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
      gather<float>(operand, start, count, out);
    } else if (operand.type == kBFloat16) {
      gather_narrow_floats<kBFloat16>(operand, start, count, out);
    } else if (operand.type == kFloat16) {
      gather_narrow_floats<kFloat16>(operand, start, count, out);
    } else if (operand.type == kFloat8E4M3) {
      gather_narrow_floats<kFloat8E4M3>(operand, start, count, out);
    } else if (operand.type == kFloat8E5M2) {
      gather_narrow_floats<kFloat8E5M2>(operand, start, count, out);
    } else {
      gather_narrow_integers(operand, start, count, out);
    }
  });
}

void gather_values(const Operand& operand, int64_t start, int64_t count, int32_t* out) {
  vectorized([&] { gather_narrow_integers(operand, start, count, out); });
}

}  // namespace gpuops::cpu
