#pragma once

#include <cstdint>

#include "ops/order/cuda/batch.cuh"
#include "ops/order/slices.h"
#include "runtime/cuda/pack.cuh"

namespace gpuops::cuda {

// KeyCodec::key for float32, in two integer instructions, which are what limits a pass. Adding -0
// changes no number, and turns every NaN into 0x7fffffff.
__device__ inline uint32_t float32_key(uint32_t bits) {
  asm("add.rn.f32 %0, %0, 0f80000000;" : "+r"(bits));
  return Format<uint32_t>(kFloat32).to_key(bits);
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
template <class Key>
class SliceReader {
 public:
  using Batch = KeyBatch<Key>;

  __device__ SliceReader(const Slice& slice, int stride)
      : slice_(slice), codec_(slice.all->codec), stride_(stride) {
    const Slices& slices = *slice.all;
    const int bytes = codec_.type().bytes;
    x_ = static_cast<const std::byte*>(slices.x.data) + slice.x_start * bytes;
    where_ = slices.where.exists ? flags() : nullptr;
    const bool is_plain =
        slices.x.element.is_identity() && !slices.padding.exists() &&
        (reinterpret_cast<uintptr_t>(x_) & (min(kQuad * bytes, kPackBytes) - 1)) == 0 &&
        (!slices.where.exists || (slices.where.element.is_identity() && is_aligned(where_, kQuad)));
    plain_end_ = is_plain ? slices.length - (Batch::kQuads - 1) * stride - (kQuad - 1) : 0;
  }

  __device__ int64_t length() const { return slice_.all->length; }

  // A loop that must run at memory speed has no registers to spare for the general case.
  template <bool kIsHot = false>
  __device__ Batch load(int64_t first) const {
    if (first >= plain_end_) {
      if constexpr (kIsHot) return load_outlined(&slice_, first, stride_);
      return load_any(slice_, first, stride_);
    }
    Batch batch{{}, Batch::kAll};
    uint32_t flags[Batch::kQuads];
    if (where_ != nullptr) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        flags[quad] = __ldg(reinterpret_cast<const uint32_t*>(where_ + first + quad * stride_));
      }
    }
    with_bits(codec_, [&]<class Bits>(Bits) {
      const Bits* own = reinterpret_cast<const Bits*>(x_) + first;
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        load_quad(own + quad * stride_, batch.keys + kQuad * quad);
      }
    });
    if (where_ != nullptr) {
      batch.present = 0;
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        batch.present |= bits_of_flags(flags[quad]) << kQuad * quad;
      }
    }
    convert(codec_, batch);
    return batch;
  }

  // Calls `visit(batch, first)`.
  template <bool kIsHot = false, class Visit>
  __device__ void for_each_batch(int64_t first, Visit visit) const {
#pragma unroll 1
    for (const int64_t end = length(); first < end; first += Batch::kQuads * stride_) {
      visit(load<kIsHot>(first), first);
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
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane) {
      weights[lane] = lanes >> lane & 1 ? weight_outlined(slice, first + lane) : 0;
    }
  }

  template <bool kIsHot = false>
  __device__ void write_mask(int64_t own_first, KeyRange kept, uint8_t* mask) const {
    const Indexer& element = slice_.all->x.element;
    mask += slice_.flat_start();
    const bool is_plain = is_aligned(mask, kQuad);
    for_each_batch<kIsHot>(own_first, [&](const Batch& batch, int64_t first) {
      const uint32_t outside = ~batch.lanes_within(kept);
      if (is_plain && first < plain_end_) {
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad) {
          *reinterpret_cast<uint32_t*>(mask + first + quad * stride_) =
              flags_of_bits(outside >> kQuad * quad & 15);
        }
        return;
      }
#pragma unroll 1
      for (int quad = 0; quad < Batch::kQuads && first < length(); ++quad, first += stride_) {
        write_flags(element, first, length(), outside >> kQuad * quad & 15, mask);
      }
    });
  }

 private:
  template <class Body>
  __device__ static void with_bits(const KeyCodec& codec, Body body) {
    if constexpr (sizeof(Key) == 4) {
      if (codec.type().bytes == 2) return body(uint16_t{});
      if (codec.type().bytes == 1) return body(uint8_t{});
    }
    body(Key{});
  }

  __device__ const uint8_t* flags() const {
    return static_cast<const uint8_t*>(slice_.all->where.data) + slice_.where_start;
  }

  __device__ static void convert(const KeyCodec& codec, Batch& batch) {
    const auto each = [&](auto change) {
#pragma unroll
      for (Key& key : batch.keys) key = change(key);
    };
    const DType type = codec.type();
    const auto low_bits = static_cast<Key>(codec.last_key() / 2);
    if (type.is_float()) {
      if (codec.is_absolute()) each([=](Key bits) { return bits & low_bits; });
      if constexpr (sizeof(Key) == 4) {
        if (type.bytes == 4) return each(float32_key);
      }
      each([&](Key bits) { return codec.key(bits); });
    } else if (codec.is_absolute()) {
      each([&](Key bits) { return codec.magnitude(bits); });
    } else if (type.kind == Kind::kSigned) {
      each([=](Key bits) { return bits ^ (low_bits + 1); });
    }
  }

  // Whether the elements of each quad lie one step apart.
  __device__ static bool has_quads(const Indexer& element) {
    return element.is_linear() || element.stretch() % kQuad == 0;
  }

  template <class Bits, class Lane>
  __device__ static void load_lanes(const Bits* elements, const Indexer& element, int64_t first,
                                    int stride, uint32_t present, Lane (&lanes)[Batch::kLanes]) {
    const int64_t step = element.step();
    const Bits* quads[Batch::kQuads];
    uintptr_t address_bits = 0;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      quads[quad] = elements + element.offset(first + quad * stride);
      address_bits |= reinterpret_cast<uintptr_t>(quads[quad]);
    }
    if (step == 1 && present == Batch::kAll && address_bits % (kQuad * sizeof(Bits)) == 0) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) load_quad(quads[quad], lanes + kQuad * quad);
      return;
    }
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      lanes[lane] = present >> lane & 1 ? __ldg(quads[lane / kQuad] + lane % kQuad * step) : 0;
    }
  }

  __device__ static Batch load_any(const Slice& slice, int64_t first, int stride) {
    const Slices& slices = *slice.all;
    const SlicedOperand& where = slices.where;
    Batch batch{{}, Batch::lanes_before(slices.length, first, stride)};
    if (slices.padding.exists() || !has_quads(slices.x.element) || !has_quads(where.element)) {
      return load_irregular(slice, first, stride, batch.present);
    }
    with_bits(slices.codec, [&]<class Bits>(Bits) {
      load_lanes(static_cast<const Bits*>(slices.x.data) + slice.x_start, slices.x.element, first,
                 stride, batch.present, batch.keys);
    });
    if (where.exists && batch.present != 0) {
      const uint8_t* flags = static_cast<const uint8_t*>(where.data) + slice.where_start;
      if (where.element.is_constant()) {
        batch.present *= __ldg(flags);
      } else {
        uint32_t lanes[Batch::kLanes];
        load_lanes(flags, where.element, first, stride, batch.present, lanes);
        batch.present = 0;
#pragma unroll
        for (int lane = 0; lane < Batch::kLanes; ++lane) batch.present += lanes[lane] << lane;
      }
    }
    convert(slices.codec, batch);
    return batch;
  }

  __device__ __noinline__ static Batch load_outlined(const Slice* slice, int64_t first,
                                                     int stride) {
    return load_any(*slice, first, stride);
  }

  // For axes that are not adjacent and end within a quad, and for shards with padding.
  __device__ __noinline__ static Batch load_irregular(Slice slice, int64_t first, int stride,
                                                      uint32_t present) {
    Batch batch{{}, 0};
#pragma unroll 1
    for (int quad = 0; quad < Batch::kQuads; ++quad, first += stride, present >>= kQuad) {
#pragma unroll
      for (int lane = 0; lane < kQuad; ++lane) {
        if ((present >> lane & 1) == 0) continue;
        batch.keys[lane] = slice.key<Key>(first + lane);
        batch.present |= slice.includes(first + lane) << (kQuad * quad + lane);
      }
      batch.rotate();
    }
    return batch;
  }

  __device__ __noinline__ static double weight_outlined(Slice slice, int64_t index) {
    return slice.weight(index);
  }

  __device__ static void write_flags(const Indexer& element, int64_t first, int64_t length,
                                     uint32_t bits, uint8_t* mask) {
    if (first + kQuad > length || !has_quads(element)) {
#pragma unroll 1
      for (int lane = 0; lane < kQuad && first + lane < length; ++lane) {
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
    for (int lane = 0; lane < kQuad; ++lane) own[lane * element.step()] = bits >> lane & 1;
  }

  const Slice& slice_;
  KeyCodec codec_;
  int stride_;
  // A batch that starts before `plain_end_` is whole, contiguous and aligned.
  const std::byte* x_;
  const uint8_t* where_;
  int64_t plain_end_;
};

}  // namespace gpuops::cuda
