// What `measure` makes of a *piece*: 16 neighbouring pixels along one axis, of which a mask marks
// those of one object. As with the reducers, all of it is sums and maxima of unsigned integers.
#pragma once

#include <array>
#include <cstdint>

#include "numeric/bits.h"
#include "ops/segment/reducers.h"

namespace gpuops::segment {

inline constexpr int kPiecePixels = 16;
inline constexpr int kMostAxes = 3;

// An image of lower rank has the last of these.
using Indices = std::array<uint32_t, kMostAxes>;

// Its corner counts from that of a *tile* of up to 256 pieces, whose sums 32 bits can hold. A pass
// then `widen`s a tile's tally into one for the whole image.
struct Piece {
  Indices corner;
  int axis;
};

template <class Sum, int kSums, class Word, int kMaxima>
struct Tally {
  using Sums = Total<Sum, kSums, true>;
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
  using OfTile = segment::Tally<uint32_t, 1 + kRank, Word, 2 * kRank + 2 * kReadsImage>;
  using Tally = segment::Tally<uint64_t, 1 + kRank, Word, 2 * kRank + 2 * kReadsImage>;
  static constexpr bool kHasImage = kReadsImage;

  KeyCodec codec;

  GPUOPS_KERNEL void decode(Word (&values)[kPiecePixels]) const {
    if constexpr (kHasImage) Extreme<Word>{codec, false}.decode(values);
  }

  GPUOPS_KERNEL OfTile tally(uint32_t, Piece piece, uint32_t mask,
                             const Word (&keys)[kPiecePixels]) const {
    const uint32_t area = count_bits(mask);
    const uint32_t steps = count_bits(mask & 0xaaaa) + 2 * count_bits(mask & 0xcccc) +
                           4 * count_bits(mask & 0xf0f0) + 8 * count_bits(mask & 0xff00);
    OfTile own;
    own.sums.cells[0] = area;
    GPUOPS_UNROLLED
    for (int i = 0; i < kRank; ++i) {
      const uint32_t corner = piece.corner[kMostAxes - kRank + i];
      const bool is_along = piece.axis == kMostAxes - kRank + i;
      own.sums.cells[1 + i] = corner * area + (is_along ? steps : 0);
      own.maxima.cells[2 * i] = ~(corner + (is_along ? lowest_bit(mask) : 0));
      own.maxima.cells[2 * i + 1] = corner + (is_along ? bit_width(mask) : 1);
    }
    if constexpr (kHasImage) {
      Word ends[2] = {~Word{0}, 0};
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        if (mask >> i & 1)
          ends[0] = std::min(ends[0], keys[i]), ends[1] = std::max(ends[1], keys[i]);
      }
      own.maxima.cells[2 * kRank + 1] = ends[1];
      change_each(ends, [&](Word key) { return bits_of(codec, key); });
      if (codec.type().is_float()) Scale<RealOf<Word>>{{codec.type()}}.decode(ends);
      own.maxima.cells[2 * kRank] = std::max(ends[0], ends[1]);
    }
    return own;
  }

  GPUOPS_KERNEL static Tally widen(const OfTile& own, Indices corner) {
    Tally whole{{{own.sums.cells[0]}}, own.maxima};
    GPUOPS_UNROLLED
    for (int i = 0; i < kRank; ++i) {
      const uint32_t start = corner[kMostAxes - kRank + i];
      whole.sums.cells[1 + i] = own.sums.cells[1 + i] + uint64_t{start} * own.sums.cells[0];
      whole.maxima.cells[2 * i] -= start;
      whole.maxima.cells[2 * i + 1] += start;
    }
    return whole;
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
// integers those of each half of their keys. Its maximum is the complement of the peak's first
// place.
template <class WordType, bool kIsFloat>
struct Flux {
  using Word = WordType;
  using Sum = FloatSum<RealOf<Word>>;
  static constexpr int kCells = Sum::Total::kCells;
  // A tile has each cell in two parts, of which the first has so many bits.
  static constexpr int kLowPart = 20;
  using OfTile = segment::Tally<uint32_t, 2 * kCells, Word, 1>;
  using Tally = segment::Tally<uint64_t, kCells, Word, 1>;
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

  GPUOPS_KERNEL OfTile tally(uint32_t place, Piece piece, uint32_t mask,
                             const Word (&values)[kPiecePixels]) const {
    const Word* known = maxima + (place + int64_t{1}) * pitch - 2;
    const Word scale = known[0];
    Word peak[1] = {known[1]};
    typename Sum::Total total{};
    uint32_t peaks = 0;
    if constexpr (kIsFloat) {
      peak[0] = Outline<2, Word, true>::bits_of(codec, peak[0]);
      Reals<RealOf<Word>>{codec.type()}.decode(peak);
    }
    if (kIsFloat && scale >= Sum::kInfinite) {
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        if (mask >> i & 1) Sum::fold(total, values[i], Sum::kInfinite);
        peaks |= uint32_t{(values[i] & Format<Word>::kLowBits) > Sum::kInfinite} << i;
      }
    } else {
      GPUOPS_UNROLLED
      for (int i = 0; i < kPiecePixels; ++i) {
        const Word value = mask >> i & 1 ? values[i] : 0;
        if constexpr (kIsFloat) {
          Sum::add_digits(total, value, scale);
        } else {
          total.cells[0] += static_cast<uint32_t>(value);
          total.cells[1] += uint64_t{value} >> 32;
        }
      }
    }
    GPUOPS_UNROLLED
    for (int i = 0; i < kPiecePixels; ++i) peaks |= uint32_t{values[i] == peak[0]} << i;
    OfTile own{};
    GPUOPS_UNROLLED
    for (int i = 0; i < kCells; ++i) {
      own.sums.cells[2 * i] = total.cells[i] & low_bits(kLowPart);
      own.sums.cells[2 * i + 1] = static_cast<uint32_t>(total.cells[i] >> kLowPart);
    }
    peaks &= mask;
    if (peaks != 0) {
      own.maxima.cells[0] = ~(flat(piece.corner) + lowest_bit(peaks) * strides[piece.axis]);
    }
    return own;
  }

  GPUOPS_KERNEL Tally widen(const OfTile& own, Indices corner) const {
    Tally whole{{}, own.maxima};
    GPUOPS_UNROLLED
    for (int i = 0; i < kCells; ++i) {
      const int64_t high = static_cast<int32_t>(own.sums.cells[2 * i + 1]);
      whole.sums.cells[i] = (high << kLowPart) + own.sums.cells[2 * i];
    }
    if (own.maxima.cells[0] != 0) whole.maxima.cells[0] -= flat(corner);
    return whole;
  }

  GPUOPS_KERNEL uint32_t flat(Indices at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2];
  }
};

}  // namespace gpuops::segment
