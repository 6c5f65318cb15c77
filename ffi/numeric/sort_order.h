#pragma once

#include <cstdint>

#include "numeric/format.h"
#include "numeric/portable.h"

namespace gpuops {

// Keys for NumPy's order, in which all NaNs come last and the two zeros tie.
//
// A float's key is the middle one plus or minus its magnitude. So the low bits of round numbers are
// zeros for both signs, which spares a radix sort passes.
template <class Bits>
class SortOrder {
 public:
  static constexpr Bits kMiddle = Format<Bits>::kTopBit, kLast = Format<Bits>::kAllBits;

  GPUOPS_HOST_DEVICE explicit SortOrder(DType type, bool descending = false)
      : is_float_(type.is_float()),
        largest_(is_float_ ? Format<Bits>(type).largest() : kLast),
        turn_(descending ? kLast : 0),
        flip_(Format<Bits>(type).flip() ^ turn_) {}

  GPUOPS_HOST_DEVICE bool is_float() const { return is_float_; }

  GPUOPS_HOST_DEVICE Bits key(Bits bits) const {
    return is_float_ ? float_key(bits) : integer_key(bits);
  }
  GPUOPS_HOST_DEVICE Bits integer_key(Bits bits) const { return bits ^ flip_; }
  GPUOPS_HOST_DEVICE Bits float_key(Bits bits) const {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(Bits) == 4) {
      // Adding 0 turns -0 into 0 and every NaN into 0x7fffffff, and takes no integer instruction.
      asm("add.rn.f32 %0, %0, 0f00000000;" : "+r"(bits));
      return (static_cast<int32_t>(bits) < 0 ? 0 - bits : bits + kMiddle) ^ turn_;
    }
#endif
    const Bits magnitude = bits & (kMiddle - 1);
    const Bits of_number = bits > kMiddle ? 0 - bits : magnitude + kMiddle;
    return (magnitude > largest_ ? kLast : of_number) ^ turn_;
  }

  // The keys that each stand for several floats.
  GPUOPS_HOST_DEVICE Bits zero() const { return kMiddle ^ turn_; }
  GPUOPS_HOST_DEVICE Bits nan() const { return kLast ^ turn_; }
  GPUOPS_HOST_DEVICE bool tells_element(Bits key) const {
    return !is_float_ || (key != zero() && key != nan());
  }

  GPUOPS_HOST_DEVICE Bits element(Bits key) const {
    const Bits rising = key ^ turn_;
    return is_float_ && rising < kMiddle ? static_cast<Bits>(0 - rising) : key ^ flip_;
  }

 private:
  bool is_float_;
  Bits largest_;
  Bits turn_;
  Bits flip_;
};

}  // namespace gpuops
