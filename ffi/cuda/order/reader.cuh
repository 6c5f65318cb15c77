#pragma once

#include <cstdint>

#include "common/order/slices.h"
#include "common/shard.h"

namespace gpuops::cuda {

// The keys that one thread has in flight. A lane that holds no element has the last key.
template <class Key, int kCount>
struct KeyBatch {
  static constexpr int kLanes = kCount;

  Key keys[kCount];
  uint32_t present;

  __device__ bool has(int lane) const { return present >> lane & 1; }
};

// A thread's place among those that share a pass: tiles go to `parts` blocks in turn.
struct Seat {
  int thread;
  int threads;
  int part = 0;
  int parts = 1;

  // Calls `visit(first)` for each tile of this part. All its threads make the same calls.
  template <class Index, class Visit>
  __device__ void for_each_tile(Index length, int lanes, Visit visit) const {
    const Index tile = threads * lanes;
#pragma unroll 1
    for (Index start = part * tile; start < length; start += parts * tile) visit(start + thread);
  }
};

// Reads one slice where it lies. Each load is one element, so any stride and alignment will do.
template <class Key>
class SliceReader {
 public:
  using Batch = KeyBatch<Key, 64 / sizeof(Key)>;

  __device__ SliceReader(const Slices& slices, int64_t slice, const Shard* shard = nullptr)
      : slices_(&slices),
        scale_(slices.scale),
        length_(slices.length),
        step_(slices.element.step()),
        slice_(slice),
        start_(slices.start.offset(slice)),
        uneven_(shard != nullptr && shard->is_uneven() ? shard : nullptr),
        is_linear_(slices.element.is_linear()) {}

  __device__ int64_t length() const { return length_; }

  __device__ Key key(int64_t index) const {
    return scale_.key(slices_->bits_at<Key>(start_ + offset(index)));
  }

  __device__ Batch load(int64_t first, int stride) const {
    Batch batch{{}, (1 << Batch::kLanes) - 1};
    if (is_linear_ && uneven_ == nullptr && is_whole(first, stride)) {
      if (sizeof(Key) == 8 || scale_.type().bytes == 4) {
        load_whole<Key>(first, stride, batch);
      } else if (scale_.type().bytes == 2) {
        load_whole<uint16_t>(first, stride, batch);
      } else {
        load_whole<uint8_t>(first, stride, batch);
      }
#pragma unroll
      for (Key& key : batch.keys) key = scale_.key(key);
      return batch;
    }
    batch.present = 0;
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes && first + lane * stride < length_; ++lane) {
      batch.keys[lane] = slices_->bits_at<Key>(start_ + offset(first + lane * stride));
      batch.present |= 1 << lane;
    }
    if (uneven_ != nullptr) {
      batch.present = real_lanes(*slices_, slice_, *uneven_, first, stride, batch.present);
    }
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      batch.keys[lane] = batch.has(lane) ? scale_.key(batch.keys[lane]) : scale_.last_key();
    }
    return batch;
  }

  // Calls `visit(batch, first)`, where `first` is the index of the batch's first lane.
  template <class Visit>
  __device__ void for_each_batch(Seat seat, Visit visit) const {
    seat.for_each_tile(length_, Batch::kLanes,
                       [&](int64_t first) { visit(load(first, seat.threads), first); });
  }

  // Copies the keys to shared memory, `pitch` apart.
  __device__ void stage(Seat seat, Key* keys, int pitch) const {
    for_each_batch(seat, [&](const Batch& batch, int first) {
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        if (batch.has(lane)) keys[(first + lane * seat.threads) * pitch] = batch.keys[lane];
      }
    });
  }

  __device__ void write_mask(Seat seat, KeyRange kept, uint8_t* mask) const {
    const View view{false, kept, 0};
    uint8_t* flags = mask + slices_->frame_start.offset(slice_);
    for_each_batch(seat, [&](const Batch& batch, int64_t first) {
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes && batch.has(lane); ++lane) {
        flags[offset(first + lane * seat.threads)] = !view.keeps(batch.keys[lane]);
      }
    });
  }

 private:
  __device__ bool is_whole(int64_t first, int stride) const {
    return first + (Batch::kLanes - 1) * stride < length_;
  }

  __device__ int64_t offset(int64_t index) const {
    return is_linear_ ? index * step_ : slices_->element.offset(index);
  }

  template <class Bits>
  __device__ void load_whole(int64_t first, int stride, Batch& batch) const {
    const Bits* element = static_cast<const Bits*>(slices_->data) + start_ + first * step_;
    const int64_t distance = stride * step_;
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane, element += distance) {
      batch.keys[lane] = __ldg(element);
    }
  }

  __device__ __noinline__ static uint32_t real_lanes(const Slices& slices, int64_t slice,
                                                     const Shard& shard, int64_t first, int stride,
                                                     uint32_t lanes) {
    const int64_t start = slices.frame_start.offset(slice);
#pragma unroll 1
    for (int lane = 0; lanes >> lane != 0; ++lane) {
      if (shard.is_padding(start + slices.element.offset(first + lane * stride))) lanes ^= 1 << lane;
    }
    return lanes;
  }

  const Slices* slices_;
  Scale scale_;
  int64_t length_;
  int64_t step_;
  int64_t slice_;
  int64_t start_;
  const Shard* uneven_;
  bool is_linear_;
};

// Keys that one block has copied: a staged slice, a sample or a store.
template <class Key>
struct KeyArray {
  using Batch = KeyBatch<Key, 8>;

  const Key* keys;
  int length;
  Key last_key;

  template <class Visit>
  __device__ void for_each_batch(Seat seat, Visit visit) const {
    Seat{seat.thread, seat.threads}.for_each_tile(length, Batch::kLanes, [&](int first) {
      Batch batch{{}, 0};
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        const int index = first + lane * seat.threads;
        batch.keys[lane] = index < length ? keys[index] : last_key;
        batch.present |= uint32_t{index < length} << lane;
      }
      visit(batch, first);
    });
  }
};

}  // namespace gpuops::cuda
