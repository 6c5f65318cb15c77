// NVRTC compiles this too, so it does without the standard library.
#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops::cuda {

inline constexpr int kPackBytes = 16;

template <class T>
inline constexpr int kLanes = kPackBytes / sizeof(T);

GPUOPS_HOST_DEVICE bool is_aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

template <int kBytes>
struct Unsigned {
  using Type = uint32_t;
};
template <>
struct Unsigned<2> {
  using Type = uint16_t;
};
template <>
struct Unsigned<1> {
  using Type = uint8_t;
};

// Neighbouring elements that a thread loads at once. Narrow ones share a register, each in its own
// *lane*. Index lanes with constants only, or the pack moves to local memory.
template <class T, int kCount = kLanes<T>>
struct alignas(kCount * sizeof(T) < kPackBytes ? kCount * sizeof(T) : kPackBytes) Pack {
  static constexpr int kBytes = kCount * sizeof(T);
  using Word = typename Unsigned<kBytes>::Type;
  static constexpr int kWords = kBytes / sizeof(Word);

  Word words[kWords];

  template <class LaneValue>
  __device__ static Pack from_lanes(LaneValue value) {
    Pack pack{};
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) {
      const T own = value(lane);
      if constexpr (sizeof(T) < 4) {
        Narrow bits;
        memcpy(&bits, &own, sizeof(T));
        pack.words[lane * sizeof(T) / 4] += static_cast<uint32_t>(bits) << shift(lane);
      } else {
        memcpy(pack.words + lane * sizeof(T) / 4, &own, sizeof(T));
      }
    }
    return pack;
  }

  __device__ static Pack filled(T value) {
    return from_lanes([=](int) { return value; });
  }

  // From device memory that the kernel does not write.
  __device__ static Pack load(const T* aligned) {
    static_assert(kBytes == kPackBytes);
    const uint4 raw = __ldg(reinterpret_cast<const uint4*>(aligned));
    return {{raw.x, raw.y, raw.z, raw.w}};
  }

  // From any memory and any element on. It may read up to 15 bytes to each side.
  __device__ static Pack load_unaligned(const T* first) {
    if constexpr (kBytes % kPackBytes != 0) {
      if (is_aligned(first, kBytes)) return *reinterpret_cast<const Pack*>(first);
      return from_lanes([=](int lane) { return first[lane]; });
    } else {
      const auto lead = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(first)) % kPackBytes;
      const auto* start = reinterpret_cast<const char*>(first) - lead;
      Pack pack = *reinterpret_cast<const Pack*>(start);
      if (lead == 0) return pack;
      const uint4 next = *reinterpret_cast<const uint4*>(start + kBytes);
      uint32_t all[kWords + 4];
      memcpy(all, &pack, kBytes);
      memcpy(all + kWords, &next, sizeof(next));
#pragma unroll
      for (int i = 0; i < kWords + 2; ++i)
        all[i] = sizeof(T) < 16 && (lead & 8) ? all[i + 2] : all[i];
#pragma unroll
      for (int i = 0; i < kWords + 1; ++i)
        all[i] = sizeof(T) < 8 && (lead & 4) ? all[i + 1] : all[i];
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        pack.words[i] = sizeof(T) < 4 ? __funnelshift_r(all[i], all[i + 1], 8 * lead) : all[i];
      }
      return pack;
    }
  }

  // Whether that stays before `end`.
  __device__ static bool is_loaded_before(const T* first, const T* end) {
    const auto last = reinterpret_cast<uintptr_t>(first + kCount - 1) | (kPackBytes - 1);
    return last < reinterpret_cast<uintptr_t>(end);
  }

  // To any element on, of which `room` may be written.
  __device__ void store(T* first, int64_t room) const {
    if (room >= kCount && is_aligned(first, alignof(Pack))) {
      *reinterpret_cast<Pack*>(first) = *this;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kCount; ++lane) {
      if (lane < room) first[lane] = (*this)[lane];
    }
  }

  __device__ T operator[](int lane) const {
    T own;
    if constexpr (sizeof(T) < 4) {
      const auto bits = static_cast<Narrow>(words[lane * sizeof(T) / 4] >> shift(lane));
      memcpy(&own, &bits, sizeof(T));
    } else {
      memcpy(&own, words + lane * sizeof(T) / 4, sizeof(T));
    }
    return own;
  }

 private:
  using Narrow = typename Unsigned<sizeof(T)>::Type;

  __device__ static constexpr int shift(int lane) { return lane * sizeof(T) % 4 * 8; }
};

// Starts the line that holds an address of device memory on its way to the L2 cache.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

}  // namespace gpuops::cuda
