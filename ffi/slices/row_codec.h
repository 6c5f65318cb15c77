// Leaves that differ in dtype are compared as the floats that hold them all.
#pragma once

#include <bit>
#include <cstdint>

#include "numeric/format.h"
#include "numeric/key_codec.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/row.h"

namespace gpuops {

enum class Widening : uint8_t { kNone, kToFloat32, kToFloat64 };

inline constexpr Choice<Widening> kWidenings[] = {{"none", Widening::kNone},
                                                  {"float32", Widening::kToFloat32},
                                                  {"float64", Widening::kToFloat64}};

// The dtype in which a call's leaves are compared.
inline DType common_type(const Call& call) {
  const auto leaves = call.operands("leaves");
  const Widening widening = call.parameters().choice("widening", kWidenings);
  require(!leaves.empty(), "there must be a leaf");
  if (widening == Widening::kToFloat64) return kFloat64;
  const DType type = widening == Widening::kNone ? leaves[0].type : kFloat32;
  for (const Buffer& leaf : leaves) {
    require(leaf.type == type || (widening != Widening::kNone && leaf.type.bytes < 4),
            "a leaf does not fit the dtype in which they are compared");
  }
  return type;
}

// The bits of the float that is as wide as a Key.
template <class Key, class Bits>
GPUOPS_HOST_DEVICE Key widened(Format<Bits> format, Bits bits) {
  if constexpr (sizeof(Key) == 8 && sizeof(Bits) < 4) {
    return std::bit_cast<Key>(double{format.to_float(bits)});
  } else if constexpr (sizeof(Key) == 8) {
    return std::bit_cast<Key>(format.to_double(bits));
  } else {
    return std::bit_cast<Key>(format.to_float(bits));
  }
}

// Turns the elements of rows into keys.
struct RowCodec {
  DType common;
  KeyCodec codec;

  RowCodec(DType common, bool absolute) : common(common), codec(common, absolute) {}

  // Calls `body(Bits{})` with the integer that is as wide as the row's elements.
  template <class Key, class Body>
  GPUOPS_KERNEL static void with_bits(const Row& row, Body body) {
    with_width(row.type, [&]<class Bits>(Bits bits) {
      if constexpr (sizeof(Bits) <= sizeof(Key)) body(bits);
    });
  }

  // For an element of the common dtype.
  template <class Key>
  GPUOPS_HOST_DEVICE Key key(Key bits) const {
    return codec.key(codec.is_absolute() ? codec.magnitude(bits) : bits);
  }

  // The slow way to read a row.
  template <class Key>
  GPUOPS_KERNEL Key key_at(const Row& row, int64_t index) const {
    Key own = 0;
    with_bits<Key>(row, [&]<class Bits>(Bits) {
      const Bits bits = row.elements<Bits>()[row.offset(index)];
      own = row.type == common ? bits : widened<Key>(Format<Bits>(row.type), bits);
    });
    return key(own);
  }
};

}  // namespace gpuops
