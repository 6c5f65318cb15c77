#include "slices/cpu/row_keys.h"

#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {

template <class Key>
void read_keys(const RowCodec& codec, const Row& row, int64_t first, int64_t count, Key* keys) {
  vectorized([&] {
    RowCodec::with_bits<Key>(row, [&]<class Bits>(Bits) {
      const auto load = [&](auto convert) {
        const Bits* elements = row.elements<Bits>();
        if (row.element != nullptr)
          return gather(elements, *row.element, first, count, keys, convert);
        copy_stretch(elements + first * row.step, row.step, count, keys, convert);
      };
      if (row.type == codec.common) return load(std::identity());
      load([format = Format<Bits>(row.type)](Bits bits) { return widened<Key>(format, bits); });
    });
    convert_to_keys(codec.codec, count, keys);
  });
}

template void read_keys(const RowCodec&, const Row&, int64_t, int64_t, uint32_t*);
template void read_keys(const RowCodec&, const Row&, int64_t, int64_t, uint64_t*);

}  // namespace gpuops::cpu
