#pragma once

#include <cstdint>

#include "slices/cuda/key_batch.cuh"
#include "slices/cuda/load_keys.cuh"
#include "slices/cuda/pack.cuh"
#include "slices/slices.h"

namespace gpuops::cuda {

// Reads one slice where it lies. A batch that starts at `first` has the element at
// `first + lane / kQuad * stride + lane % kQuad` in each lane.
//
// Nothing here is out of line, since a call would make the loop around it spill its registers.
template <class Key>
class SliceReader {
 public:
  using Batch = KeyBatch<Key>;

  __device__ SliceReader(const Slice& slice, int stride)
      : slice_(slice), codec_(slice.all->codec), stride_(stride), length_(slice.all->length) {
    const Slices& slices = *slice.all;
    const int bytes = codec_.type().bytes;
    x_ = static_cast<const std::byte*>(slices.x.data) + slice.x_start * bytes;
    if (slices.where.exists) {
      where_ = static_cast<const uint8_t*>(slices.where.data) + slice.where_start;
    }
    const Indexer& flags = slices.where.element;
    if (flags.is_periodic() && flags.stretch() % kQuad == 0 && length_ <= INT32_MAX) {
      period_ = static_cast<uint32_t>(flags.stretch());
      stride_in_period_ = stride % period_;
    }
    const bool is_plain =
        slices.x.element.is_identity() && !slices.padding.exists() &&
        (reinterpret_cast<uintptr_t>(x_) & (min(kQuad * bytes, kPackBytes) - 1)) == 0 &&
        (!slices.where.exists ||
         ((flags.is_identity() || period_ != 0) && is_aligned(where_, kQuad)));
    if (is_plain) plain_end_ = max(length_ - (Batch::kQuads - 1) * stride - (kQuad - 1), 0L);
  }

  __device__ const Slice& slice() const { return slice_; }
  __device__ const KeyCodec& codec() const { return codec_; }
  __device__ int stride() const { return stride_; }
  __device__ int64_t length() const { return length_; }

  // A batch that starts before this is whole, contiguous and aligned.
  __device__ int64_t plain_end() const { return plain_end_; }

  __device__ Batch load_plain(int64_t first) const { return with_keys(plain_bits(first)); }
  __device__ Batch load_any(int64_t first) const { return with_keys(any_bits(first)); }

  // Calls `visit(batch, first)`.
  template <class Visit>
  __device__ void for_each_batch(int64_t first, Visit visit) const {
#pragma unroll 1
    for (; first < length_; first += Batch::kQuads * stride_) {
      forget_loads();
      visit(with_keys(first < plain_end_ ? plain_bits(first) : any_bits(first)), first);
    }
  }

 private:
  __device__ Batch plain_bits(int64_t first) const {
    Batch batch{{}, Batch::kAll};
    uint32_t flags[Batch::kQuads];
    const auto load_elements = [&] {
      with_width_for<Key>(codec_.type(), [&]<class Bits>(Bits) {
        const Bits* own = reinterpret_cast<const Bits*>(x_) + first;
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad, own += stride_) {
          load_quad(own, batch.keys + kQuad * quad);
        }
      });
    };
    if (where_ == nullptr) return load_elements(), batch;
    if (period_ == 0) {
      const uint8_t* own = where_ + first;
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad, own += stride_) {
        flags[quad] = __ldg(reinterpret_cast<const uint32_t*>(own));
      }
    } else {
      uint32_t offset = static_cast<uint32_t>(first) % period_;
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        flags[quad] = __ldg(reinterpret_cast<const uint32_t*>(where_ + offset));
        offset += stride_in_period_;
        offset = min(offset, offset - period_);
      }
    }
    load_elements();
    batch.present = bits_of_quads(flags);
    return batch;
  }

  __device__ static uint32_t bits_of_quads(const uint32_t (&flags)[Batch::kQuads]) {
    uint32_t bits = 0;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad)
      bits += bits_of_flags(flags[quad]) << kQuad * quad;
    return bits;
  }

  __device__ Batch with_keys(Batch batch) const {
    convert_to_keys(codec_, batch.keys);
    return batch;
  }

  // Where the quads of a batch start, in elements.
  struct Quads {
    int64_t offsets[Batch::kQuads];
    int64_t step;
    // The lanes that do not lie a step behind the one before, or follow such a lane.
    uint32_t irregular = 0;

    __device__ Quads(const Indexer& element, int64_t first, int stride) : step(element.step()) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad)
        offsets[quad] = (first + quad * stride) * step;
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

  __device__ Batch any_bits(int64_t first) const {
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
    forget_loads();
    const Quads quads(slices.x.element, first, stride_);
    irregular |= quads.irregular & exist;
    with_width_for<Key>(codec_.type(), [&]<class Bits>(Bits) {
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
      forget_loads();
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

  Slice slice_;
  KeyCodec codec_;
  int stride_;
  int64_t length_;
  const std::byte* x_;
  const uint8_t* where_ = nullptr;
  int64_t plain_end_ = 0;
  // For a `where` that repeats, such as one map for a stack of frames. Else 0.
  uint32_t period_ = 0;
  uint32_t stride_in_period_ = 0;
};

}  // namespace gpuops::cuda
