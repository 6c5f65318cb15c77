#pragma once

#include <cstdint>

#include "slices/row_codec.h"

namespace gpuops::cpu {

// Writes the keys of `count` elements of a row, those that its `where` leaves out included.
template <class Key>
void read_keys(const RowCodec& codec, const Row& row, int64_t first, int64_t count, Key* keys);

}  // namespace gpuops::cpu
