#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "numeric/key_codec.h"
#include "slices/operand.h"

namespace gpuops::cpu {

// Calls `visit(done, length, offset)` for each stretch of some indices that lies a step apart.
template <class Visit>
void for_each_stretch(const Indexer& indexer, int64_t first, int64_t count, Visit visit) {
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = std::min(count - done, indexer.stretch_from(first + done));
    visit(done, length, indexer.offset(first + done));
  }
}

template <class From, class To, class Convert>
void copy_stretch(const From* from, int64_t step, int64_t count, To* __restrict to,
                  Convert convert) {
  if (step == 0) {
    std::fill_n(to, count, convert(*from));
  } else if (step == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = convert(from[i * step]);
  }
}

// Copies the elements with `count` consecutive indices to `out`, through `convert`.
template <class Bits, class Out, class Convert = std::identity>
void gather(const Bits* elements, const Indexer& indexer, int64_t first, int64_t count, Out* out,
            Convert convert = {}) {
  for_each_stretch(indexer, first, count, [&](int64_t done, int64_t length, int64_t offset) {
    copy_stretch(elements + offset, indexer.step(), length, out + done, convert);
  });
}

template <class Bits, class Out, class Convert = std::identity>
void gather(const Operand& operand, int64_t first, int64_t count, Out* out, Convert convert = {}) {
  gather(operand.elements<Bits>(), operand.indexer, first, count, out, convert);
}

// Turns elements into their keys. The analyzer cannot tell that a gather has set them all.
// NOLINTBEGIN(clang-analyzer-core.CallAndMessage)
template <class Key>
void convert_to_keys(const KeyCodec codec, int64_t count, Key* __restrict keys) {
  for (int64_t i = 0; codec.is_absolute() && i < count; ++i) keys[i] = codec.magnitude(keys[i]);
  for (int64_t i = 0; i < count; ++i) keys[i] = codec.key(keys[i]);
}
// NOLINTEND(clang-analyzer-core.CallAndMessage)

}  // namespace gpuops::cpu
