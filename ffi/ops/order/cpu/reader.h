#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/order/ordering.h"
#include "ops/order/slices.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/padding.h"

namespace gpuops::cpu {

// A block of keys stays in the first-level cache.
inline constexpr int64_t kKeyBlock = 2048;

// A slice is cut into parts by its length alone, so that sums do not depend on the thread count.
class Parts {
 public:
  Parts(int64_t length, int64_t most)
      : length_(length),
        count_(std::clamp<int64_t>(length / kShortest, 1, std::min(most, kMost))) {}

  static constexpr int64_t kMost = 64;

  int64_t count() const { return count_; }
  int64_t begin(int64_t part) const { return std::min(length_, part * ceil_div(length_, count_)); }
  int64_t end(int64_t part) const { return begin(part + 1); }

 private:
  static constexpr int64_t kShortest = int64_t{1} << 18;

  int64_t length_;
  int64_t count_;
};

// Reads one slice as keys.
template <class Key>
class SliceReader {
 public:
  SliceReader(const Slices& slices, int64_t slice, const Padding* padding = nullptr)
      : slices_(slices),
        start_(slices.start.offset(slice)),
        flat_start_(slices.flat_start.offset(slice)),
        padding_(padding != nullptr && padding->exists() ? padding : nullptr) {}

  Key key(int64_t index) const {
    return slices_.codec.key(slices_.bits_at<Key>(start_ + slices_.element.offset(index)));
  }

  void read(int64_t first, int64_t count, Key* keys, int64_t stride = 1) const {
    for_each_stretch(first, count, [&](int64_t done, int64_t length, int64_t offset) {
      with_width(slices_.codec.type(), [&]<class Bits>(Bits) {
        if constexpr (sizeof(Bits) <= sizeof(Key)) {
          convert(slices_.codec, static_cast<const Bits*>(slices_.data) + start_ + offset,
                  slices_.element.step(), length, keys + done * stride, stride);
        }
      });
    });
  }

  // Calls `visit(keys, count)` on blocks that cover [begin, end), less the shard's padding.
  template <class Visit>
  void for_each_block(int64_t begin, int64_t end, Visit visit) const {
    alignas(64) Key keys[kKeyBlock];
    for (int64_t first = begin; first < end; first += kKeyBlock) {
      const int64_t count = std::min(kKeyBlock, end - first);
      vectorized([&] { read(first, count, keys); });
      visit(static_cast<const Key*>(keys), padding_ ? drop_padding(first, count, keys) : count);
    }
  }

  void write_mask(int64_t begin, int64_t end, KeyRange kept, uint8_t* mask) const {
    const Ordering ordering{false, kept, 0};
    for_each_block(begin, end, [&](const Key* keys, int64_t count) {
      vectorized([&] {
        for_each_stretch(begin, count, [&](int64_t done, int64_t length, int64_t offset) {
          flag(ordering, keys + done, length, mask + flat_start_ + offset, slices_.element.step());
        });
      });
      begin += count;
    });
  }

 private:
  template <class Visit>
  void for_each_stretch(int64_t first, int64_t count, Visit visit) const {
    for (int64_t done = 0, length = 0; done < count; done += length) {
      length = std::min(count - done, slices_.element.stretch_from(first + done));
      visit(done, length, slices_.element.offset(first + done));
    }
  }

  template <class Bits>
  static void convert(KeyCodec codec, const Bits* elements, int64_t step, int64_t count,
                      Key* __restrict keys, int64_t stride) {
    if (step == 1 && stride == 1) {
      for (int64_t i = 0; i < count; ++i) keys[i] = codec.key<Key>(elements[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) keys[i * stride] = codec.key<Key>(elements[i * step]);
    }
  }

  static void flag(Ordering ordering, const Key* keys, int64_t count, uint8_t* __restrict flags,
                   int64_t step) {
    if (step == 1) {
      for (int64_t i = 0; i < count; ++i) flags[i] = !ordering.keeps(keys[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) flags[i * step] = !ordering.keeps(keys[i]);
    }
  }

  int64_t drop_padding(int64_t first, int64_t count, Key* keys) const {
    int64_t real = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t index = flat_start_ + slices_.element.offset(first + i);
      if (!padding_->contains(index)) keys[real++] = keys[i];
    }
    return real;
  }

  const Slices& slices_;
  int64_t start_;
  int64_t flat_start_;
  const Padding* padding_;
};

}  // namespace gpuops::cpu
