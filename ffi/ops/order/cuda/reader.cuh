#pragma once

#include <cstdint>

#include "ops/order/ordering.h"
#include "ops/order/slices.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/padding.h"

namespace gpuops::cuda {

// The keys that one thread has in flight. A lane that holds no element has the last key.
template <class Key, int kCount>
struct KeyBatch {
  static constexpr int kLanes = kCount;
  static constexpr uint32_t kAll = (1 << kCount) - 1;

  Key keys[kCount];
  uint32_t present;

  __device__ bool has(int lane) const { return present >> lane & 1; }
};

// A thread's place among those that share a pass: tiles go to `parts` blocks in turn.
struct ThreadRank {
  int rank;
  int count;
  int part = 0;
  int parts = 1;
};

// KeyCodec::key for float32, in two integer instructions, which are what limits a pass. Adding -0
// changes no number, and turns every NaN into 0x7fffffff.
__device__ inline uint32_t float32_key(uint32_t bits) {
  asm("add.rn.f32 %0, %0, 0f80000000;" : "+r"(bits));
  return Format<uint32_t>(kFloat32).to_key(bits);
}

// Reads one slice where it lies. Each load is one element, so any stride and alignment will do.
template <class Key>
class SliceReader {
 public:
  using Batch = KeyBatch<Key, 64 / sizeof(Key)>;

  __device__ SliceReader(const Slices& slices, int64_t slice, const Padding* padding = nullptr)
      : slices_(&slices),
        slice_(slice),
        start_(slices.start.offset(slice)),
        padding_(padding != nullptr && padding->exists() ? padding : nullptr) {}

  __device__ int64_t length() const { return slices_->length; }

  __device__ Key key(int64_t index) const {
    return slices_->codec.key(slices_->bits_at<Key>(start_ + slices_->element.offset(index)));
  }

  // Calls `visit(batch, first)`, where lane i has the element at `first + i * thread.count`. All
  // the threads of a part make the same calls.
  template <class Visit>
  __device__ void for_each_batch(ThreadRank thread, Visit visit) const {
    const int64_t tile = thread.count * Batch::kLanes;
    for_each_batch_from(thread.part * tile, thread, visit);
  }

  // Calls `visit(batch, key_of_lane)`, whose second argument takes a lane that is not a constant.
  // Contiguous float32 gets a loop of its own, since any more instructions would slow it down.
  template <bool kOwnLoop = true, class Visit>
  __device__ void for_each_batch_quickly(ThreadRank thread, Visit visit) const {
    const int tile = thread.count * Batch::kLanes;
    int64_t start = int64_t{thread.part} * tile;
    if constexpr (kOwnLoop && sizeof(Key) == 4) {
      if (slices_->codec.is_float32() && slices_->element.is_identity() && padding_ == nullptr) {
        const auto* elements = static_cast<const uint32_t*>(slices_->data) + start_ + thread.rank;
        const int64_t last_start = length() - tile;
#pragma unroll 1
        for (; start <= last_start; start += thread.parts * tile) {
          const auto key_of_lane = [first = elements + start, thread](int lane) {
            return float32_key(__ldg(first + lane * thread.count));
          };
          Batch batch{{}, Batch::kAll};
#pragma unroll
          for (int lane = 0; lane < Batch::kLanes; ++lane) batch.keys[lane] = key_of_lane(lane);
          visit(batch, key_of_lane);
        }
      }
    }
    for_each_batch_from(start, thread, [&](const Batch& batch, int64_t first) {
      visit(batch, [&](int lane) { return key(first + lane * thread.count); });
    });
  }

  // Copies the keys to shared memory, `pitch` apart.
  __device__ void stage(ThreadRank thread, Key* keys, int pitch) const {
    for_each_batch(thread, [&](const Batch& batch, int first) {
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        if (batch.has(lane)) keys[(first + lane * thread.count) * pitch] = batch.keys[lane];
      }
    });
  }

  __device__ void write_mask(ThreadRank thread, KeyRange kept, uint8_t* mask) const {
    const Ordering ordering{false, kept, 0};
    const Indexer& element = slices_->element;
    uint8_t* flags = mask + slices_->flat_start.offset(slice_);
    for_each_batch(thread, [&](const Batch& batch, int64_t first) {
      uint32_t outside = 0;
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane)
        outside |= !ordering.keeps(batch.keys[lane]) << lane;
      if (element.is_linear() && batch.present == Batch::kAll) {
        uint8_t* flag = flags + first * element.step();
        const int64_t distance = thread.count * element.step();
#pragma unroll
        for (int lane = 0; lane < Batch::kLanes; ++lane, flag += distance)
          *flag = outside >> lane & 1;
        return;
      }
#pragma unroll 1
      for (int lane = 0; batch.has(lane); ++lane) {
        flags[element.offset(first + lane * thread.count)] = outside >> lane & 1;
      }
    });
  }

 private:
  template <class Visit>
  __device__ void for_each_batch_from(int64_t start, ThreadRank thread, Visit visit) const {
#pragma unroll 1
    for (; start < length(); start += int64_t{thread.parts} * thread.count * Batch::kLanes) {
      visit(load(start + thread.rank, thread.count), start + thread.rank);
    }
  }

  // `stride` is a power of two.
  __device__ Batch load(int64_t first, int stride) const {
    const int64_t left = (length() - first + stride - 1) >> (__ffs(stride) - 1);
    const int count = left < Batch::kLanes ? max(static_cast<int>(left), 0) : Batch::kLanes;
    if (!slices_->element.is_linear() || padding_ != nullptr) {
      return load_irregular(*this, first, stride, count);
    }
    const KeyCodec codec = slices_->codec;
    const auto any_key = [&](Key bits) { return codec.key(bits); };
    if constexpr (sizeof(Key) == 4) {
      if (codec.is_float32()) return load_linear<uint32_t>(first, stride, count, float32_key);
      if (codec.type().bytes == 2) return load_linear<uint16_t>(first, stride, count, any_key);
      if (codec.type().bytes == 1) return load_linear<uint8_t>(first, stride, count, any_key);
    }
    return load_linear<Key>(first, stride, count, any_key);
  }

  template <class Bits, class ToKey>
  __device__ Batch load_linear(int64_t first, int stride, int count, ToKey to_key) const {
    const int64_t step = slices_->element.step();
    const Bits* element = static_cast<const Bits*>(slices_->data) + start_ + first * step;
    const auto last_key = static_cast<Key>(slices_->codec.last_key());
    Batch batch{{}, (1u << count) - 1};
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane, element += stride * step) {
      if (lane < count) batch.keys[lane] = __ldg(element);
    }
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const Key key = to_key(batch.keys[lane]);
      batch.keys[lane] = lane < count ? key : last_key;
    }
    return batch;
  }

  // For axes that are not adjacent, and for shards with padding.
  __device__ __noinline__ static Batch load_irregular(SliceReader self, int64_t first, int stride,
                                                      int count) {
    const Slices& slices = *self.slices_;
    const int64_t flat_start = slices.flat_start.offset(self.slice_);
    Batch batch{{}, 0};
#pragma unroll 4
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const int64_t offset = slices.element.offset(first + lane * stride);
      const bool real =
          lane < count && !(self.padding_ && self.padding_->contains(flat_start + offset));
      batch.keys[lane] = real ? slices.codec.key(slices.bits_at<Key>(self.start_ + offset))
                              : slices.codec.last_key();
      batch.present |= real << lane;
    }
    return batch;
  }

  const Slices* slices_;
  int64_t slice_;
  int64_t start_;
  const Padding* padding_;
};

// Keys that one block has copied: a staged slice, a sample or a store. Their order does not matter.
template <class Key>
struct KeyArray {
  static constexpr int kPerLoad = sizeof(uint4) / sizeof(Key);
  using Batch = KeyBatch<Key, 2 * kPerLoad>;

  // Aligned to a load, and readable up to the next such boundary.
  const Key* keys;
  int length;
  Key last_key;

  template <bool = true, class Visit>
  __device__ void for_each_batch_quickly(ThreadRank thread, Visit visit) const {
    const int half = thread.count * kPerLoad;
#pragma unroll 1
    for (int start = 0; start < length; start += 2 * half) {
      const int first = start + thread.rank * kPerLoad;
      uint4 loads[2] = {};
      if (first < length) loads[0] = *reinterpret_cast<const uint4*>(keys + first);
      if (first + half < length) loads[1] = *reinterpret_cast<const uint4*>(keys + first + half);
      Batch batch{{}, Batch::kAll};
      memcpy(batch.keys, loads, sizeof(loads));
      if (start + 2 * half > length) {
#pragma unroll
        for (int lane = 0; lane < Batch::kLanes; ++lane) {
          if (first + lane / kPerLoad * half + lane % kPerLoad < length) continue;
          batch.keys[lane] = last_key;
          batch.present ^= 1 << lane;
        }
      }
      visit(batch, nullptr);
    }
  }
};

}  // namespace gpuops::cuda
