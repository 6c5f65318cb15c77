#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>

#include "runtime/cpu/vectorize.h"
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
  int64_t read(int64_t first, int64_t count, Key* keys, int64_t stride = 1,
               double* weights = nullptr) const {
    if (count <= 0) return 0;
    read_all(first, count, keys, stride);
    if (weights != nullptr) read_weights(first, count, weights);
    if (!slices_.where.exists && !slices_.padding.exists()) return count;
    uint8_t flags[kKeyBlock];
    read_flags(first, count, flags);
    if (std::memchr(flags, 0, count) == nullptr) return count;
    if (weights != nullptr) compact(flags, count, weights, 1);
    return compact(flags, count, keys, stride);
  }

  void write_mask(int64_t first, int64_t count, KeyRange kept, uint8_t* mask) const {
    if (count <= 0) return;
    alignas(64) Key keys[kKeyBlock];
    alignas(64) uint8_t flags[kKeyBlock];
    read_all(first, count, keys, 1);
    read_flags(first, count, flags);
    for (int64_t i = 0; i < count; ++i) flags[i] = (flags[i] & is_within(keys[i], kept)) ^ 1;
    mask += slice_.flat_start();
    const Indexer& element = slices_.x.element;
    for_each_stretch(element, first, count, [&](int64_t done, int64_t length, int64_t offset) {
      transform(flags + done, 1, length, mask + offset, element.step(), std::identity());
    });
  }

 private:
  template <class Visit>
  static void for_each_stretch(const Indexer& element, int64_t first, int64_t count, Visit visit) {
    for (int64_t done = 0, length = 0; done < count; done += length) {
      length = std::min(count - done, element.stretch_from(first + done));
      visit(done, length, element.offset(first + done));
    }
  }

  template <class From, class To, class Convert>
  static void transform(const From* from, int64_t step, int64_t count, To* __restrict to,
                        int64_t stride, Convert convert) {
    if (step == 1 && stride == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * stride] = convert(from[i * step]);
    }
  }

  template <class Bits, class To, class Convert>
  static void load(const SlicedOperand& operand, int64_t start, int64_t first, int64_t count,
                   To* to, int64_t stride, Convert convert) {
    const Bits* elements = static_cast<const Bits*>(operand.data) + start;
    const Indexer& element = operand.element;
    for_each_stretch(element, first, count, [&](int64_t done, int64_t length, int64_t offset) {
      transform(elements + offset, element.step(), length, to + done * stride, stride, convert);
    });
  }

  void read_all(int64_t first, int64_t count, Key* keys, int64_t stride) const {
    with_width_for<Key>(slices_.codec.type(), [&, codec = slices_.codec]<class Bits>(Bits) {
      const auto with = [&](auto to_key) {
        load<Bits>(slices_.x, slice_.x_start, first, count, keys, stride, to_key);
      };
      if (codec.is_absolute()) {
        with([codec](Key bits) { return codec.key(codec.magnitude(bits)); });
      } else {
        with([codec](Key bits) { return codec.key(bits); });
      }
    });
  }

  void read_weights(int64_t first, int64_t count, double* weights) const {
    if (slices_.weights.is_float32()) {
      return load<float>(slices_.weights, slice_.weights_start, first, count, weights, 1,
                         std::identity());
    }
    for (int64_t i = 0; i < count; ++i) weights[i] = slice_.weight(first + i);
  }

  void read_flags(int64_t first, int64_t count, uint8_t* flags) const {
    if (slices_.padding.exists()) {
      for (int64_t i = 0; i < count; ++i) flags[i] = slice_.includes(first + i);
    } else if (slices_.where.exists) {
      load<uint8_t>(slices_.where, slice_.where_start, first, count, flags, 1, std::identity());
    } else {
      std::memset(flags, 1, count);
    }
  }

  template <class T>
  static int64_t compact(const uint8_t* flags, int64_t count, T* values, int64_t stride) {
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      values[kept * stride] = values[i * stride];
      kept += flags[i];
    }
    return kept;
  }

  const Slices& slices_;
  Slice slice_;
};

}  // namespace gpuops::cpu
