// The CUDA kernel around a `rowwise` body.
#pragma once

#include <cstdint>

#include "ops/user/headers/cuda_kernels.cuh"
#include "ops/user/headers/rows.h"

namespace gpuops::user {

// A part of a warp, a warp, or a whole block.
template <int kThreads>
struct Threads {
  static constexpr int kCount = kThreads;
  static constexpr int kInWarp = kThreads < kWarpThreads ? kThreads : kWarpThreads;

  __device__ static int own() { return threadIdx.x % kThreads; }

  __device__ static void wait() {
    if constexpr (kThreads > kWarpThreads) {
      __syncthreads();
    } else {
      __syncwarp(members());
    }
  }

  // All get the same bits.
  template <class Op, class V>
  __device__ static V across(V value) {
    value = in_groups<Op, kInWarp>(value);
    if constexpr (kThreads > kWarpThreads) {
      constexpr int kWarps = kThreads / kWarpThreads;
      __shared__ Words<V> of_warps[kWarps];
      __syncthreads();
      if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads].put(value);
      __syncthreads();
      value = in_groups<Op, kWarps>(of_warps[threadIdx.x % kWarps].get());
    }
    return value;
  }

 private:
  __device__ static uint32_t members() {
    return ~0u >> (kWarpThreads - kInWarp) << (threadIdx.x % kWarpThreads / kInWarp * kInWarp);
  }

  template <class Op, int kGroup, class V>
  __device__ static V in_groups(V value) {
#pragma unroll
    for (int distance = kGroup / 2; distance > 0; distance /= 2) {
      value = Op::combine(value, moved(value, [=](uint32_t word) {
                            return __shfl_xor_sync(members(), word, distance);
                          }));
    }
    return value;
  }
};

// An operand or a result of kLength. In a loop, a thread has its elements of the tile in registers,
// and finds there the one at the loop's index. Whether an index is that, the compiler mostly knows.
// With kIsHeld, they stay there from one loop to the next.
template <int kIndex, class Stored, bool kWrites, int64_t kLength, bool kIsHeld, class Tiles>
struct Row : Core<kIndex, Stored> {
  struct Array {
    using Value = ValueOf<Stored>;
    Row* row;

    __device__ Value get(int64_t index) const {
      if (row->is_at(index)) return Element<Stored>::load(row->current());
      return Element<Stored>::load(row->first()[index]);
    }
    __device__ void set(int64_t index, Value value) const {
      if (row->is_at(index)) {
        row->current() = Element<Stored>::store(value);
        row->written[row->place.step] |= 1 << row->place.lane;
      } else {
        row->first()[index] = Element<Stored>::store(value);
      }
    }
  };

  Staging<Stored, Tiles::kLanes> staged[Tiles::kSteps];
  uint32_t written[Tiles::kSteps];
  Place place;
  bool is_in_loop = false;

  __device__ Stored* first() const { return this->own[0].first; }
  __device__ bool is_at(int64_t index) const { return is_in_loop && index == place.index; }
  __device__ Stored& current() { return staged[place.step].space()[place.lane]; }

  template <class Pack>
  __device__ void fetch(const Loop& loop, const Pack& pack, int slot) {
    Core<kIndex, Stored>::fetch(loop, pack, slot);
    if constexpr (kIsHeld) load(0);
  }

  __device__ void open(int64_t tile) {
    if constexpr (!kIsHeld) load(tile);
    for (uint32_t& lanes : written) lanes = 0;
    is_in_loop = true;
  }

  __device__ void close(int64_t tile) {
    is_in_loop = false;
#pragma unroll
    for (int step = 0; step < Tiles::kSteps && kWrites; ++step) {
      Stored* pack = first() + Tiles::pack_at(tile, step);
      if (written[step] == (1 << Tiles::kLanes) - 1) {
        staged[step].write(pack, Tiles::kLanes);
        continue;
      }
#pragma unroll
      for (int lane = 0; lane < Tiles::kLanes; ++lane) {
        if (written[step] >> lane & 1) pack[lane] = staged[step].space()[lane];
      }
    }
  }

 private:
  // The compiler drops the loads that nothing uses.
  __device__ void load(int64_t tile) {
    using Vector = typename Staging<Stored, Tiles::kLanes>::Vector;
    const auto each_pack = [&](auto read) {
#pragma unroll
      for (int step = 0; step < Tiles::kSteps; ++step) {
        // Past the end, any pack will do, and a test would hold up the loads after it.
        const int64_t pack = Tiles::pack_at(tile, step);
        staged[step].packed = read(first() + (pack < kLength ? pack : 0));
      }
    };
    // XLA may pass a slice where it lies.
    if (Tiles::kLanes == 1 || cuda::is_aligned(first(), alignof(Vector))) {
      each_pack([](const Stored* own) { return *reinterpret_cast<const Vector*>(own); });
    } else {
      each_pack(
          [](const Stored* own) { return Vector::from_lanes([=](int i) { return own[i]; }); });
    }
#pragma unroll
    for (auto& each : staged) each.contents();
  }
};

// ForRows calls a function on each Row among a kernel's buffers.
template <class ForRows>
struct InRegisters {
  ForRows for_rows;

  __device__ void open(int64_t tile) const {
    for_rows([=](auto& row) { row.open(tile); });
  }
  __device__ void move_to(Place place) const {
    for_rows([=](auto& row) { row.place = place; });
  }
  __device__ void close(int64_t tile) const {
    for_rows([=](auto& row) { row.close(tile); });
  }
};

template <class Buffer>
concept IsRow = requires { typename Buffer::Array; };

template <class Body, class Tiles, class... Buffers>
__device__ __forceinline__ void map_rows(const FlatLoop& loop) {
  using Threads = typename Tiles::Threads;
  constexpr int kRows = block_threads(Threads::kCount) / Threads::kCount;
  const int64_t row = int64_t{blockIdx.x} * kRows + (kRows > 1 ? threadIdx.x / Threads::kCount : 0);
  if (row >= loop.size) return;
  const auto argument = []<class Buffer>(Buffer& buffer) {
    if constexpr (IsRow<Buffer>) {
      return typename Buffer::Array{&buffer};
    } else {
      return buffer.lanes(0)[0];
    }
  };
  const auto if_row = []<class Buffer>(Buffer& buffer, auto function) {
    if constexpr (IsRow<Buffer>) function(buffer);
  };
  [&](Buffers... buffers) {
    (buffers.start(loop), ...);
    const auto pack = loop.pack_at<sizeof...(Buffers)>(row, 1);
    (buffers.fetch(loop, pack, 0), ...);
    const auto for_rows = [&](auto function) { (if_row(buffers, function), ...); };
    const Body body(loop.arguments);
    body(Team<Tiles, InRegisters<decltype(for_rows)>>{{for_rows}}, argument(buffers)...);
    // All must have read what one overwrites.
    if constexpr ((Buffers::kIsUpdated || ...)) Threads::wait();
    if (Threads::own() == 0) (buffers.flush(loop, pack, 0), ...);
  }(Buffers()...);
}

}  // namespace gpuops::user
