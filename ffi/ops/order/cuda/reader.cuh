#pragma once

#include <cstdint>

#include "ops/order/cuda/batch.cuh"
#include "ops/order/slices.h"
#include "runtime/cuda/pack.cuh"

namespace gpuops::cuda {

// KeyCodec::key for float32, in two integer instructions, which are what limits a pass. Adding -0
// changes no number, and turns every NaN into 0x7fffffff. The key is then bits ^ (sign | top bit).
__device__ inline uint32_t float32_key(uint32_t bits) {
  asm("{ .reg .s32 sign; add.rn.f32 %0, %0, 0f80000000; shr.s32 sign, %0, 31;"
      "  lop3.b32 %0, %0, sign, 0x80000000, 0x1e; }"
      : "+r"(bits));
  return bits;
}

template <class Bits, class Lane>
__device__ void load_quad(const Bits* aligned, Lane* lanes) {
  if constexpr (sizeof(Bits) == 8) {
    const auto* halves = reinterpret_cast<const ulonglong2*>(aligned);
    const ulonglong2 loaded[] = {__ldg(halves), __ldg(halves + 1)};
    memcpy(lanes, loaded, sizeof(loaded));
  } else {
    using Quad = std::conditional_t<sizeof(Bits) == 4, uint4,
                                    std::conditional_t<sizeof(Bits) == 2, ushort4, uchar4>>;
    const Quad loaded = __ldg(reinterpret_cast<const Quad*>(aligned));
    lanes[0] = loaded.x, lanes[1] = loaded.y, lanes[2] = loaded.z, lanes[3] = loaded.w;
  }
}

// Reads one slice where it lies. A batch that starts at `first` has the element at
// `first + lane / kQuad * stride + lane % kQuad` in each lane.
//
// Nothing here is out of line, since a call would make the loop around it spill its registers.
template <class Key>
class SliceReader {
 public:
  using Batch = KeyBatch<Key>;

  // Without `has_plain_batches`, it does not look for any.
  __device__ SliceReader(const Slice& slice, int stride, bool has_plain_batches = true)
      : slice_(slice), codec_(slice.all->codec), stride_(stride), length_(slice.all->length) {
    const Slices& slices = *slice.all;
    const int bytes = codec_.type().bytes;
    x_ = static_cast<const std::byte*>(slices.x.data) + slice.x_start * bytes;
    if (slices.where.exists) {
      where_ = static_cast<const uint8_t*>(slices.where.data) + slice.where_start;
    }
    const bool is_plain =
        has_plain_batches && slices.x.element.is_identity() && !slices.padding.exists() &&
        (reinterpret_cast<uintptr_t>(x_) & (min(kQuad * bytes, kPackBytes) - 1)) == 0 &&
        (!slices.where.exists || (slices.where.element.is_identity() && is_aligned(where_, kQuad)));
    if (is_plain) plain_end_ = max(length_ - (Batch::kQuads - 1) * stride - (kQuad - 1), 0L);
  }

  __device__ const Slice& slice() const { return slice_; }
  __device__ const KeyCodec& codec() const { return codec_; }
  __device__ int stride() const { return stride_; }
  __device__ int64_t length() const { return length_; }

  __device__ Batch load(int64_t first) const {
    Batch batch = is_plain(first) ? load_plain(first) : load_any(first);
    convert(batch);
    return batch;
  }

  // Calls `visit(batch, first)`.
  template <class Visit>
  __device__ void for_each_batch(int64_t first, Visit visit) const {
#pragma unroll 1
    for (; first < length_; first += Batch::kQuads * stride_) {
      forget_loads();
      visit(load(first), first);
    }
  }

  // Those of some `lanes` of the quad at `first`.
  __device__ static void load_weights(const Slice& slice, int64_t first, uint32_t lanes,
                                      double (&weights)[kQuad]) {
    const SlicedOperand& all = slice.all->weights;
    const auto* plain = static_cast<const uint32_t*>(all.data) + slice.weights_start + first;
    if (all.is_float32() && all.element.is_identity() && is_aligned(plain, kPackBytes) &&
        first + kQuad <= slice.all->length) {
      uint32_t bits[kQuad];
      load_quad(plain, bits);
#pragma unroll
      for (int lane = 0; lane < kQuad; ++lane) weights[lane] = __uint_as_float(bits[lane]);
      return;
    }
#pragma unroll 1
    for (int lane = 0; lane < kQuad; ++lane) {
      const double weight = lanes >> lane & 1 ? slice.weight(first + lane) : 0;
      weights[0] = weights[1], weights[1] = weights[2], weights[2] = weights[3];
      weights[3] = weight;
    }
  }

  __device__ void write_mask(int64_t own_first, KeyRange kept, uint8_t* mask) const {
    mask += slice_.flat_start();
    for_each_batch(own_first, [&](const Batch& batch, int64_t first) {
      uint32_t outside = ~batch.lanes_within(kept);
      if (is_plain(first) && is_aligned(mask, kQuad)) {
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad) {
          *reinterpret_cast<uint32_t*>(mask + first + quad * stride_) =
              flags_of_bits(outside >> kQuad * quad & 15);
        }
        return;
      }
#pragma unroll 1
      for (int quad = 0; quad < Batch::kQuads && first < length_; ++quad, first += stride_) {
        write_flags(first, outside >> kQuad * quad & 15, mask);
      }
    });
  }

 private:
  template <class Body>
  __device__ void with_bits(Body body) const {
    if constexpr (sizeof(Key) == 4) {
      if (codec_.type().bytes == 2) return body(uint16_t{});
      if (codec_.type().bytes == 1) return body(uint8_t{});
    }
    body(Key{});
  }

  // Whether the batch is whole, contiguous and aligned.
  __device__ bool is_plain(int64_t first) const {
    return static_cast<uint64_t>(first) < plain_end_;
  }

  __device__ Batch load_plain(int64_t first) const {
    Batch batch{{}, Batch::kAll};
    uint32_t flags[Batch::kQuads];
    const auto load_elements = [&] {
      with_bits([&]<class Bits>(Bits) {
        const Bits* own = reinterpret_cast<const Bits*>(x_) + first;
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad, own += stride_) {
          load_quad(own, batch.keys + kQuad * quad);
        }
      });
    };
    if (where_ == nullptr) return load_elements(), batch;
    const uint8_t* own = where_ + first;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad, own += stride_) {
      flags[quad] = __ldg(reinterpret_cast<const uint32_t*>(own));
    }
    load_elements();
    batch.present = bits_of_quads(flags);
    return batch;
  }

  __device__ static uint32_t bits_of_quads(const uint32_t (&flags)[Batch::kQuads]) {
    uint32_t bits = 0;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) bits += bits_of_flags(flags[quad]) << kQuad * quad;
    return bits;
  }

  __device__ void convert(Batch& batch) const {
    const auto each = [&](auto change) {
#pragma unroll
      for (Key& key : batch.keys) key = change(key);
    };
    const DType type = codec_.type();
    if (type.is_float()) {
      if (codec_.is_absolute()) {
        each([low_bits = static_cast<Key>(codec_.last_key() / 2)](Key bits) { return bits & low_bits; });
      }
      if constexpr (sizeof(Key) == 4) {
        if (type.bytes == 4) return each(float32_key);
        each([largest = Format<uint16_t>(type).infinity()](Key bits) {
          return (bits & 0x7fff) > largest ? 0xffff : bits ^ (0x8000 + (bits >> 15) * 0x7fff);
        });
      } else {
        each([&](Key bits) { return codec_.key(bits); });
      }
    } else if (codec_.is_absolute()) {
      each([&](Key bits) { return codec_.magnitude(bits); });
    } else if (type.kind == Kind::kSigned) {
      each([top_bit = static_cast<Key>(codec_.last_key() / 2 + 1)](Key bits) { return bits ^ top_bit; });
    }
  }

  // Where the quads of a batch start, in elements.
  struct Quads {
    int64_t offsets[Batch::kQuads];
    int64_t step;
    // The lanes that do not lie a step behind the one before, or follow such a lane.
    uint32_t irregular = 0;

    __device__ Quads(const Indexer& element, int64_t first, int stride) : step(element.step()) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) offsets[quad] = (first + quad * stride) * step;
      if (element.is_linear()) return;
      element.add_terms(first, stride, offsets);
      if (element.stretch() % kQuad == 0) return;
#pragma unroll 1
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        const auto left = static_cast<int>(min(element.stretch_from(first + quad * stride), 4L));
        irregular |= (15 << left & 15) << kQuad * quad;
      }
    }

    template <class Bits>
    __device__ bool are_aligned(const Bits* elements, uint32_t lanes) const {
      auto bits = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(elements));
#pragma unroll
      for (const int64_t offset : offsets) bits |= static_cast<uint32_t>(offset) * sizeof(Bits);
      return step == 1 && lanes == Batch::kAll && bits % (kQuad * sizeof(Bits)) == 0;
    }

    template <class Bits, class Take>
    __device__ void load_lanes(const Bits* elements, uint32_t lanes, Take take) const {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        const Bits* own = elements + offsets[quad];
#pragma unroll
        for (int lane = kQuad * quad; lane < kQuad * (quad + 1); ++lane, own += step) {
          if (lanes >> lane & 1) take(lane, __ldg(own));
        }
      }
    }
  };

  __device__ Batch load_any(int64_t first) const {
    const Slices& slices = *slice_.all;
    const uint32_t exist = Batch::lanes_before(length_, first, stride_);
    Batch batch{{}, exist};
    uint32_t irregular = slices.padding.exists() ? exist : 0;
    if (where_ != nullptr && slices.where.element.is_constant()) {
      batch.present *= exist != 0 && __ldg(where_);
    } else if (where_ != nullptr) {
      const Quads quads(slices.where.element, first, stride_);
      irregular |= quads.irregular & exist;
      uint32_t flags[Batch::kQuads] = {};
      if (quads.are_aligned(where_, exist & ~irregular)) {
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad) {
          flags[quad] = __ldg(reinterpret_cast<const uint32_t*>(where_ + quads.offsets[quad]));
        }
      } else {
        quads.load_lanes(where_, exist & ~irregular, [&](int lane, uint32_t flag) {
          flags[lane / kQuad] += flag << 8 * (lane % kQuad);
        });
      }
      batch.present = bits_of_quads(flags);
    }
    const Quads quads(slices.x.element, first, stride_);
    irregular |= quads.irregular & exist;
    with_bits([&]<class Bits>(Bits) {
      const auto* elements = reinterpret_cast<const Bits*>(x_);
      if (quads.are_aligned(elements, exist & ~irregular)) {
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad) {
          load_quad(elements + quads.offsets[quad], batch.keys + kQuad * quad);
        }
      } else {
        quads.load_lanes(elements, exist & ~irregular,
                         [&](int lane, Bits bits) { batch.keys[lane] = bits; });
      }
    });
#pragma unroll 1
    for (; irregular != 0; irregular &= irregular - 1) {
      const int own = __ffs(irregular) - 1;
      const int64_t index = first + own / kQuad * stride_ + own % kQuad;
      const Key bits = slices.x.bits_at<Key>(slice_.x_start + slices.x.element.offset(index));
      batch.present = (batch.present & ~(1u << own)) | uint32_t{slice_.includes(index)} << own;
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        batch.keys[lane] = lane == own ? bits : batch.keys[lane];
      }
    }
    return batch;
  }

  __device__ void write_flags(int64_t first, uint32_t bits, uint8_t* mask) const {
    const Indexer& element = slice_.all->x.element;
    if (first + kQuad > length_ || (!element.is_linear() && element.stretch() % kQuad != 0)) {
#pragma unroll 1
      for (int lane = 0; lane < kQuad && first + lane < length_; ++lane) {
        mask[element.offset(first + lane)] = bits >> lane & 1;
      }
      return;
    }
    uint8_t* own = mask + element.offset(first);
    if (element.step() == 1 && is_aligned(own, kQuad)) {
      *reinterpret_cast<uint32_t*>(own) = flags_of_bits(bits);
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane, own += element.step()) *own = bits >> lane & 1;
  }

  Slice slice_;
  KeyCodec codec_;
  int stride_;
  int64_t length_;
  const std::byte* x_;
  const uint8_t* where_ = nullptr;
  uint64_t plain_end_ = 0;
};

}  // namespace gpuops::cuda
