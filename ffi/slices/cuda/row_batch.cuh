// Reads and writes the quads of a Row that one thread has in a batch.
#pragma once

#include <cstdint>
#include <type_traits>

#include "slices/cuda/key_batch.cuh"
#include "slices/cuda/load_keys.cuh"
#include "slices/cuda/pack.cuh"
#include "slices/row_codec.h"

namespace gpuops::cuda {

template <class Key>
class RowBatch {
 public:
  using Batch = KeyBatch<Key>;

  // `start_of(quad)` gives rising multiples of kQuad, which may lie beyond the row.
  template <class StartOf>
  __device__ RowBatch(const Row& row, StartOf start_of) : row_(row) {
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) starts_[quad] = start_of(quad);
    if (starts_[Batch::kQuads - 1] + kQuad <= row.length) return;
    exist_ = 0;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      const auto left = static_cast<int>(max(min(row.length - starts_[quad], 4L), 0L));
      exist_ |= ((1u << left) - 1) << kQuad * quad;
    }
  }

  __device__ RowBatch(const Row& row, int64_t first, int stride)
      : RowBatch(row, [=](int quad) { return first + quad * stride; }) {}

  // The elements as they are, with zeros in the other lanes. Only kMayWiden allows a `where`, or
  // narrower elements for a 64-bit key.
  template <bool kMayWiden = false>
  __device__ Batch bits() const {
    Batch batch{{}, exist_};
    const auto load_as = [&]<class Bits>(Bits) { load<Bits>(batch); };
    if constexpr (kMayWiden || sizeof(Key) == 4) {
      RowCodec::with_bits<Key>(row_, load_as);
    } else {
      load_as(Key{});
    }
    if (kMayWiden && row_.where != nullptr) {
#pragma unroll 1
      for (uint32_t lanes = exist_; lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        if (row_.where[index_of(lane)] == 0) batch.present ^= 1u << lane;
      }
    }
    return batch;
  }

  __device__ const Row& row() const { return row_; }

  // Takes a bit for each lane.
  __device__ void write_mask(uint32_t lanes) const {
    if (row_.element != nullptr) {
#pragma unroll 1
      for (uint32_t left = exist_; left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        row_.mask[row_.offset(index_of(lane))] = lanes >> lane & 1;
      }
      return;
    }
    if (!has_whole_quads() || !is_aligned(row_.mask, kQuad)) {
      return for_each_lane(row_.mask, [&](int lane, uint8_t* own) { *own = lanes >> lane & 1; });
    }
    uint32_t flags[Batch::kQuads];
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      flags[quad] = flags_of_bits(lanes >> kQuad * quad & 15);
    }
    using Whole = std::conditional_t<sizeof(flags) == 16, uint4, uint2>;
    uint8_t* first = row_.mask + starts_[0];
    if (exist_ == Batch::kAll && starts_[Batch::kQuads - 1] - starts_[0] < Batch::kLanes &&
        is_aligned(first, sizeof(Whole))) {
      Whole whole;
      memcpy(&whole, flags, sizeof(Whole));
      *reinterpret_cast<Whole*>(first) = whole;
      return;
    }
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      if (has_quad(quad)) *reinterpret_cast<uint32_t*>(row_.mask + starts_[quad]) = flags[quad];
    }
  }

  __device__ int64_t index_of(int lane) const {
    // The compiler would turn a chain of selections into an index, and so leave the registers.
    int64_t start = 0;
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      start |= starts_[quad] & -int64_t{lane / kQuad == quad};
    }
    return start + lane % kQuad;
  }

 private:
  __device__ bool has_quad(int quad) const { return exist_ >> kQuad * quad & 1; }

  __device__ bool has_whole_quads() const {
    return row_.is_contiguous() && (exist_ & 0x1111) * 15 == exist_;
  }

  // For a row whose elements all lie a step apart.
  template <class T, class Visit>
  __device__ void for_each_lane(T* start, Visit visit) const {
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad) {
      T* own = start + starts_[quad] * row_.step;
#pragma unroll
      for (int lane = kQuad * quad; lane < kQuad * (quad + 1); ++lane, own += row_.step) {
        if (exist_ >> lane & 1) visit(lane, own);
      }
    }
  }

  template <class Bits>
  __device__ void load(Batch& batch) const {
    const Bits* elements = row_.elements<Bits>();
    if (has_whole_quads() && is_aligned(elements, min(kQuad * int{sizeof(Bits)}, kPackBytes))) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        if (has_quad(quad)) load_quad(elements + starts_[quad], batch.keys + kQuad * quad);
      }
    } else if (row_.element == nullptr) {
      for_each_lane(elements, [&](int lane, const Bits* own) { batch.keys[lane] = __ldg(own); });
    } else {
#pragma unroll 1
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
#pragma unroll
        for (int i = 1; i < Batch::kLanes; ++i) batch.keys[i - 1] = batch.keys[i];
        batch.keys[Batch::kLanes - 1] =
            batch.has(lane) ? __ldg(elements + row_.element->offset(index_of(lane))) : 0;
      }
    }
  }

  const Row& row_;
  int64_t starts_[Batch::kQuads];
  uint32_t exist_ = Batch::kAll;
};

template <bool kMayWiden, class Key>
__device__ void turn_to_keys(const RowCodec& codec, const Row& row, KeyBatch<Key>& batch,
                             float zero = -0.0f) {
  if (kMayWiden && row.type != codec.common) {
    RowCodec::with_bits<Key>(row, [&]<class Bits>(Bits) {
      const auto widen = [&](DType type) {
#pragma unroll
        for (Key& own : batch.keys) own = widened<Key>(Format<Bits>(type), static_cast<Bits>(own));
      };
      // Most leaves are of these dtypes, for which a constant leaves one or two instructions.
      constexpr DType kUsual = sizeof(Bits) == 2 ? kBFloat16 : kFloat32;
      kUsual.bytes == sizeof(Bits) && row.type == kUsual ? widen(kUsual) : widen(row.type);
    });
  }
  convert_to_keys(codec.codec, batch.keys, zero);
}

}  // namespace gpuops::cuda
