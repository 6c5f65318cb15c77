#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"
#include "slices/slices.h"

namespace gpuops::cpu {

// A block of keys stays in the first-level cache.
inline constexpr int64_t kKeyBlock = 2048;

// Reads one slice as keys, up to a block at a time.
template <class Key, class Data = Slices>
class SliceReader {
 public:
  SliceReader(const Slices& slices, int64_t index) : slices_(slices), slice_(slices, index) {}

  const Slice& slice() const { return slice_; }

  // Writes the keys of the elements that the slice includes, and returns their number. If there are
  // `weights`, it writes theirs too.
  int64_t read(int64_t first, int64_t count, Key* keys, double* weights = nullptr) const {
    if (count <= 0) return 0;
    read_all(first, count, keys);
    if (weights != nullptr) read_weights(first, count, weights);
    if (!slices_.where.exists && !slices_.padding.exists()) return count;
    uint8_t flags[kKeyBlock];
    read_flags(first, count, flags);
    if (std::memchr(flags, 0, count) == nullptr) return count;
    if (weights != nullptr) compact(flags, count, weights);
    return compact(flags, count, keys);
  }

 private:
  template <class Bits, class To>
  static void load(const SlicedOperand& operand, int64_t start, int64_t first, int64_t count,
                   To* to) {
    gather(static_cast<const Bits*>(operand.data) + start, operand.element, first, count, to);
  }

  void read_all(int64_t first, int64_t count, Key* keys) const {
    with_width_for<Key>(slices_.codec.type(), [&]<class Bits>(Bits) {
      load<Bits>(slices_.x, slice_.x_start, first, count, keys);
    });
    convert_to_keys(slices_.codec, count, keys);
  }

  void read_weights(int64_t first, int64_t count, double* weights) const {
    if (slices_.weights.is_float32()) {
      return load<float>(slices_.weights, slice_.weights_start, first, count, weights);
    }
    for (int64_t i = 0; i < count; ++i) weights[i] = slice_.weight(first + i).value();
  }

  void read_flags(int64_t first, int64_t count, uint8_t* flags) const {
    if (slices_.padding.exists()) {
      for (int64_t i = 0; i < count; ++i) flags[i] = slice_.includes(first + i);
    } else if (slices_.where.exists) {
      load<uint8_t>(slices_.where, slice_.where_start, first, count, flags);
    } else {
      std::memset(flags, 1, count);
    }
  }

  template <class T>
  static int64_t compact(const uint8_t* flags, int64_t count, T* values) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      values[kept] = values[i];
      kept += flags[i];
    }
    return kept;
  }

  const Slices& slices_;
  Slice slice_;
};

}  // namespace gpuops::cpu
