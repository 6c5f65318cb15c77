#pragma once

#include <cstdint>
#include <string_view>

#include "numeric/indexer.h"
#include "numeric/key_codec.h"
#include "numeric/weight.h"
#include "runtime/call.h"
#include "slices/padding.h"

namespace gpuops {

// An operand that broadcasts to x, as the slices along the call's `axes`.
struct SlicedOperand {
  bool exists = false;
  DType type = kFloat32;
  const void* data = nullptr;
  Indexer start = {{}, {}};    // Of a slice.
  Indexer element = {{}, {}};  // From the start of its slice.

  SlicedOperand() = default;
  SlicedOperand(const Call& call, std::string_view name);

  GPUOPS_HOST_DEVICE bool is_float32() const { return type.bytes == 4 && type.is_float(); }

  template <class Key>
  GPUOPS_HOST_DEVICE Key bits_at(int64_t offset) const {
    if (sizeof(Key) == type.bytes || sizeof(Key) == 8) return static_cast<const Key*>(data)[offset];
    if (type.bytes == 2) return static_cast<const uint16_t*>(data)[offset];
    return static_cast<const uint8_t*>(data)[offset];
  }
};

struct Slice;

// x and what goes with its elements. They are read where they lie.
struct Slices {
  using One = Slice;

  KeyCodec codec;
  int64_t count;
  int64_t length;
  SlicedOperand x, where, weights;
  // Of a slice in an array that spans the loop, where padding is known. x may be broadcast along
  // mapped dimensions, but its `element` serves such an array too.
  Indexer flat_start;
  Padding padding;

  Slices(const Call& call, const KeyCodec& codec, bool is_weighted, bool is_shard);

  // Whether neighbouring slices lie closer together than the elements of one.
  bool are_interleaved() const { return count > 1 && flat_start.step() < x.element.step(); }
  // Whether the offsets within a slice are all multiples of one step.
  bool are_linear() const { return x.element.is_linear() && where.element.is_linear(); }
  // Whether they are, or else have 32 bits.
  bool have_small_offsets() const { return are_linear() || count * length <= UINT32_MAX; }
  int64_t step() const { return x.element.step(); }
  bool is_weighted() const { return weights.exists; }
};

// One of them. These are the slow ways to read it, an element at a time.
struct Slice {
  const Slices* all;
  int64_t x_start, where_start = 0, weights_start = 0;
  int64_t index;

  GPUOPS_HOST_DEVICE Slice(const Slices& slices, int64_t index)
      : all(&slices), x_start(slices.x.start.offset(index)), index(index) {
    if (slices.where.exists) where_start = slices.where.start.offset(index);
    if (slices.weights.exists) weights_start = slices.weights.start.offset(index);
  }

  GPUOPS_HOST_DEVICE int64_t flat_start() const { return all->flat_start.offset(index); }

  // Whether `where` has the element, and it is not padding.
  GPUOPS_HOST_DEVICE bool includes(int64_t i) const {
    if (all->padding.exists() && all->padding.contains(flat_start() + all->x.element.offset(i))) {
      return false;
    }
    const auto* flags = static_cast<const uint8_t*>(all->where.data);
    return !all->where.exists || flags[where_start + all->where.element.offset(i)] != 0;
  }

  template <class Key>
  GPUOPS_HOST_DEVICE Key key(int64_t i) const {
    const auto bits = all->x.bits_at<Key>(x_start + all->x.element.offset(i));
    return all->codec.key(all->codec.is_absolute() ? all->codec.magnitude(bits) : bits);
  }

  // Returns whether the slice includes the element.
  template <class Key>
  GPUOPS_HOST_DEVICE bool read(int64_t i, Key& own) const {
    own = key<Key>(i);
    return includes(i);
  }

  GPUOPS_HOST_DEVICE Weight weight(int64_t i) const {
    const SlicedOperand& weights = all->weights;
    const int64_t offset = weights_start + weights.element.offset(i);
    if (weights.is_float32()) return Weight(static_cast<const float*>(weights.data)[offset]);
    return with_width(weights.type, [&]<class Bits>(Bits) {
      return Weight(Format<Bits>(weights.type), static_cast<const Bits*>(weights.data)[offset]);
    });
  }
};

}  // namespace gpuops
