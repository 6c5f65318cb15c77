#include "slices/cpu/widen.h"

#include "numeric/format.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

template <class Bits, class Out>
void convert(const void* elements, int64_t count, Out* __restrict out, auto value_of) {
  for (int64_t i = 0; i < count; ++i) out[i] = value_of(static_cast<const Bits*>(elements)[i]);
}

}  // namespace

void widen(const void* elements, DType type, int64_t count, double* out) {
  vectorized([=] {
    with_width(type, [&]<class Bits>(Bits) {
      with_format<Bits>(type, [&](Format<Bits> format) {
        convert<Bits>(elements, count, out, [=](Bits bits) { return format.to_double(bits); });
      });
    });
  });
}

void widen(const void* elements, DType type, int64_t count, float* out) {
  vectorized([=] {
    const auto from = [&]<class Bits>(Bits) {
      with_format<Bits>(type, [&](Format<Bits> format) {
        convert<Bits>(elements, count, out, [=](Bits bits) { return format.to_float(bits); });
      });
    };
    type.bytes == 1 ? from(uint8_t{}) : from(uint16_t{});
  });
}

}  // namespace gpuops::cpu
