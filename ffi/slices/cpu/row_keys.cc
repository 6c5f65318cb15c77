#include "slices/cpu/row_keys.h"

#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

template <class Bits, class Key, class Convert>
void load(const Row& row, int64_t first, int64_t count, Key* __restrict keys, Convert convert) {
  const Bits* elements = row.elements<Bits>();
  if (row.is_contiguous()) {
    for (int64_t i = 0; i < count; ++i) keys[i] = convert(elements[first + i]);
  } else {
    for (int64_t i = 0; i < count; ++i) keys[i] = convert(elements[row.offset(first + i)]);
  }
}

}  // namespace

template <class Key>
void read_keys(const RowCodec& codec, const Row& row, int64_t first, int64_t count, Key* keys) {
  vectorized([&] {
    RowCodec::with_bits<Key>(row, [&]<class Bits>(Bits) {
      if (row.type == codec.common) {
        load<Bits>(row, first, count, keys, [](Bits bits) { return bits; });
      } else {
        load<Bits>(row, first, count, keys, [format = Format<Bits>(row.type)](Bits bits) {
          return widened<Key>(format, bits);
        });
      }
    });
    const KeyCodec local = codec.codec;
    if (local.is_absolute()) {
      for (int64_t i = 0; i < count; ++i) keys[i] = local.magnitude(keys[i]);
    }
    for (int64_t i = 0; i < count; ++i) keys[i] = local.key(keys[i]);
  });
}

template void read_keys(const RowCodec&, const Row&, int64_t, int64_t, uint32_t*);
template void read_keys(const RowCodec&, const Row&, int64_t, int64_t, uint64_t*);

}  // namespace gpuops::cpu
