#pragma once

#include <cstdint>

#include "runtime/call.h"
#include "slices/row_codec.h"

namespace gpuops {

// Gives each element a *score*. The k with the highest are chosen, and among ties the earlier ones.
struct Ranking : RowCodec {
  Ranking(const Call& call, DType common)
      : RowCodec(common, call.parameters().flag("absolute")),
        flip_(call.parameters().flag("largest") ? 0 : codec.last_key()),
        minus_zero_(codec.last_key() / 2),
        zero_(minus_zero_ + common.is_float()),
        keeps_keys_(flip_ == 0 &&
                    (!common.is_float() || common == kFloat32 || common == kBFloat16)) {}

  template <class Key>
  GPUOPS_HOST_DEVICE Key score(Key key) const {
    return (key == static_cast<Key>(minus_zero_) ? static_cast<Key>(zero_) : key) ^
           static_cast<Key>(flip_);
  }

  // Whether the scores are the keys, once -0 has become +0 in float32 and bfloat16.
  GPUOPS_HOST_DEVICE bool keeps_keys() const { return keeps_keys_; }

  // Magnitudes, NaNs and zeros each stand for several elements.
  template <class Key>
  GPUOPS_HOST_DEVICE bool tells_element(Key score) const {
    const Key key = score ^ static_cast<Key>(flip_);
    return !codec.is_absolute() && key != static_cast<Key>(codec.last_key()) &&
           key != static_cast<Key>(zero_);
  }
  template <class Bits>
  GPUOPS_HOST_DEVICE Bits element(Bits score) const {
    return Format<Bits>(common).from_key(score ^ static_cast<Bits>(flip_));
  }

 private:
  uint64_t flip_;
  uint64_t minus_zero_;
  uint64_t zero_;
  bool keeps_keys_;
};

}  // namespace gpuops
