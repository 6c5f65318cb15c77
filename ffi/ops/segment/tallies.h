// What `measure` makes of a *piece*: 16 neighbouring pixels along one axis, of which a mask marks
// those of one object. As with the reducers, all of it is sums and maxima of unsigned integers.
#pragma once

#include <bit>
#include <cstdint>

#include "numeric/bits.h"
#include "ops/segment/reducers.h"

namespace gpuops::segment {

inline constexpr int kPiecePixels = 16;
inline constexpr int kMostAxes = 3;

// Where a piece starts in the whole image. An image of lower rank has the last of these axes.
struct Piece {
  uint32_t corner[kMostAxes];
  int axis;
};

template <int kSums, class Word, int kMaxima>
struct Tally {
  using Sums = Total<uint64_t, kSums, true>;
  using Maxima = Total<Word, kMaxima, false>;

  Sums sums;
  Maxima maxima;

  GPUOPS_HOST_DEVICE void combine(const Tally& other) {
    sums.combine(other.sums);
    maxima.combine(other.maxima);
  }
};

// The first pass. Its sums are the area and the coordinates. Its maxima are the complement of the
// box's start and its stop along each axis, and with an image the scale and the peak's key.
template <int kRank, class WordType, bool kReadsImage>
struct Outline {
  using Word = WordType;
  using Tally = segment::Tally<1 + kRank, Word, 2 * kRank + 2 * kReadsImage>;
  static constexpr bool kHasImage = kReadsImage;

  KeyCodec codec;

  GPUOPS_KERNEL void decode(Word (&values)[kPiecePixels]) const {
    if constexpr (kHasImage) Extreme<Word>{codec, false}.decode(values);
  }

  GPUOPS_KERNEL Tally tally(uint32_t, Piece piece, uint32_t mask,
                            const Word (&keys)[kPiecePixels]) const {
    const uint32_t area = count_bits(mask);
    const uint32_t steps = count_bits(mask & 0xaaaa) + 2 * count_bits(mask & 0xcccc) +
                           4 * count_bits(mask & 0xf0f0) + 8 * count_bits(mask & 0xff00);
    Tally own;
    own.sums.cells[0] = area;
    GPUOPS_UNROLLED
    for (int i = 0; i < kRank; ++i) {
      const uint32_t corner = piece.corner[kMostAxes - kRank + i];
      const bool is_along = piece.axis == kMostAxes - kRank + i;
      own.sums.cells[1 + i] = uint64_t{corner} * area + (is_along ? steps : 0);
      own.maxima.cells[2 * i] = ~(corner + (is_along ? lowest_bit(mask) : 0));
      own.maxima.cells[2 * i + 1] = corner + (is_along ? bit_width(mask) : 1);
    }
    if constexpr (kHasImage) {
      Word ends[2] = {~Word{0}, 0};
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        if (mask >> i & 1) ends[0] = std::min(ends[0], keys[i]), ends[1] = std::max(ends[1], keys[i]);
      }
      own.maxima.cells[2 * kRank + 1] = ends[1];
      change_each(ends, [&](Word key) { return bits_of(codec, key); });
      if (codec.type().is_float()) Scale<RealOf<Word>>{{codec.type()}}.decode(ends);
      own.maxima.cells[2 * kRank] = std::max(ends[0], ends[1]);
    }
    return own;
  }

  GPUOPS_KERNEL static Word bits_of(const KeyCodec& codec, Word key) {
    Word bits = 0;
    with_width_for<Word>(codec.type(), [&]<class Bits>(Bits) {
      bits = Format<Bits>(codec.type()).from_key(static_cast<Bits>(key));
    });
    return bits;
  }
};

// The second pass, which knows the scales and the peaks. Its sums are a FloatSum's cells, or for
// integers those of each half of their keys. Its maximum is the complement of the peak's first place.
template <class WordType, bool kIsFloat>
struct Flux {
  using Word = WordType;
  using Sum = FloatSum<RealOf<Word>>;
  using Tally = segment::Tally<Sum::Total::kCells, Word, 1>;
  static constexpr bool kHasImage = true;

  KeyCodec codec;
  // Outline's, of which each object has `pitch`.
  const Word* maxima;
  int pitch;
  // Of the whole image.
  const uint32_t* strides;

  GPUOPS_KERNEL void decode(Word (&values)[kPiecePixels]) const {
    kIsFloat ? Reals<RealOf<Word>>{codec.type()}.decode(values)
             : Extreme<Word>{codec, false}.decode(values);
  }

  GPUOPS_KERNEL Tally tally(uint32_t place, Piece piece, uint32_t mask,
                            const Word (&values)[kPiecePixels]) const {
    const Word* known = maxima + (place + int64_t{1}) * pitch - 2;
    const Word scale = known[0];
    Word peak[1] = {known[1]};
    Tally own{};
    uint32_t peaks = 0;
    if constexpr (kIsFloat) {
      peak[0] = Outline<2, Word, true>::bits_of(codec, peak[0]);
      Reals<RealOf<Word>>{codec.type()}.decode(peak);
    }
    if (kIsFloat && scale >= Sum::kInfinite) {
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        if (mask >> i & 1) Sum::fold(own.sums, values[i], Sum::kInfinite);
        peaks |= uint32_t{(values[i] & Format<Word>::kLowBits) > Sum::kInfinite} << i;
      }
    } else {
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        const Word value = mask >> i & 1 ? values[i] : 0;
        if constexpr (kIsFloat) {
          Sum::add_digits(own.sums, value, scale);
        } else {
          own.sums.cells[0] += static_cast<uint32_t>(value);
          own.sums.cells[1] += uint64_t{value} >> 32;
        }
      }
    }
    GPUOPS_UNROLLED
    for (int i = 0; i < kPiecePixels; ++i) peaks |= uint32_t{values[i] == peak[0]} << i;
    if ((peaks &= mask) == 0) return own;
    uint32_t flat = 0;
    GPUOPS_UNROLLED
    for (int i = 0; i < kMostAxes; ++i) {
      flat += (piece.corner[i] + (i == piece.axis ? lowest_bit(peaks) : 0)) * strides[i];
    }
    own.maxima.cells[0] = ~flat;
    return own;
  }
};

// Takes the pixels of one object out of those that are `left`, and returns them.
GPUOPS_HOST_DEVICE uint32_t take_object(const uint32_t (&objects)[kPiecePixels], uint32_t& left,
                                        uint32_t& object) {
  GPUOPS_UNROLLED
  for (int i = kPiecePixels - 1; i >= 0; --i) object = left >> i & 1 ? objects[i] : object;
  uint32_t mask = 0;
  GPUOPS_UNROLLED
  for (int i = 0; i < kPiecePixels; ++i) mask |= uint32_t{objects[i] == object} << i;
  mask &= left;
  left -= mask;
  return mask;
}

}  // namespace gpuops::segment
