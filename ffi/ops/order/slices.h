#pragma once

#include <cstdint>

#include "numeric/indexer.h"
#include "ops/order/key_codec.h"
#include "runtime/call.h"

namespace gpuops {

// x, as the slices along the call's `axes`. They are read where they lie.
struct Slices {
  const void* data;
  KeyCodec codec;
  int64_t count;
  int64_t length;
  Indexer start;       // Of a slice in x, which may be broadcast along mapped dimensions.
  Indexer flat_start;  // Of a slice in an array that spans the loop, such as a mask.
  Indexer element;     // From the start of its slice, in either.

  explicit Slices(const Call& call);

  // Whether neighbouring slices lie closer together than the elements of one.
  bool are_interleaved() const { return count > 1 && flat_start.step() < element.step(); }

  template <class Key>
  GPUOPS_HOST_DEVICE Key bits_at(int64_t offset) const {
    if (sizeof(Key) == codec.type().bytes || sizeof(Key) == 8) {
      return static_cast<const Key*>(data)[offset];
    }
    if (codec.type().bytes == 2) return static_cast<const uint16_t*>(data)[offset];
    return static_cast<const uint8_t*>(data)[offset];
  }

 private:
  Slices(const Call& call, const Shape& kept, const Shape& reduced);
};

// The result that has a byte for each element of the slices.
uint8_t* mask_of(const Call& call);

// Where in a slice the j-th key of a sample lies. Each stretch of the slice gives one, from a
// place that does not follow any period in the data.
GPUOPS_HOST_DEVICE int64_t sampled_index(uint32_t j, int64_t stretch) {
  uint32_t noise = (j + 1) * 0x9e3779b9;
  noise = (noise ^ noise >> 15) * 0x85ebca6b;
  noise = (noise ^ noise >> 13) * 0xc2b2ae35;
  return j * stretch + ((noise >> 8) * stretch >> 24);
}

}  // namespace gpuops
