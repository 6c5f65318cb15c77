#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>
#include <type_traits>

#include "ops/outliers/cuda/batch.cuh"
#include "ops/outliers/cuda/pack_test.cuh"

namespace gpuops::cuda {

// The flags of a span, and the means to find the n-th that is set.
template <class Bits>
struct Bitmask {
  using OfPack = std::conditional_t<sizeof(Bits) == 1, uint16_t, uint8_t>;
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // As many as `before` can count. The longer a span, the less its block waits for the others.
  static constexpr int kWordsPerThread = sizeof(Bits) < 4 ? 8 : 16;
  static constexpr int kWords = kThreads * kWordsPerThread;
  static constexpr int kPacksPerWord = sizeof(uint32_t) / sizeof(OfPack);
  static constexpr int kBitsPerPack = 8 * sizeof(OfPack);
  static constexpr int kTiles = kWords * kPacksPerWord / (kThreads * kPacks);
  static constexpr int kLongest = kTiles * Span<Bits>::kTile;
  static_assert(kLongest <= 1 << 16);

  alignas(sizeof(uint4)) uint32_t words[kWords];
  uint16_t before[kWords];
  typename Scan::TempStorage scan;

  __device__ void set(int pack, Flags<Bits> flags) {
    reinterpret_cast<OfPack*>(words)[pack] = flags.bits();
  }

  // Returns how many flags the first `packs` have. The whole block must call this.
  __device__ uint32_t index(int packs) {
    __syncthreads();
    const int first = threadIdx.x * kWordsPerThread;
    uint32_t counts[kWordsPerThread];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; i += 4) {
      const uint4 own = (first + i) * kPacksPerWord < packs
                            ? reinterpret_cast<uint4&>(words[first + i])
                            : uint4{};
      counts[i] = popcount(own.x);
      counts[i + 1] = popcount(own.y);
      counts[i + 2] = popcount(own.z);
      counts[i + 3] = popcount(own.w);
    }
    uint32_t total;
    Scan(scan).ExclusiveSum(counts, counts, total);
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) before[first + i] = counts[i];
    __syncthreads();
    return total;
  }

  // How far into the span the outlier of this rank lies.
  __device__ int position(uint32_t rank) const {
    int word = 0;
#pragma unroll
    for (int step = kWords / 2; step > 0; step /= 2) {
      if (before[word + step] <= rank) word += step;
    }
    const uint32_t bits = words[word];
    const uint32_t earlier = rank - before[word];
    int bit = 0;
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (popcount(bits << (32 - step - bit)) <= earlier) bit += step;
    }
    return (word * kPacksPerWord + bit / kBitsPerPack) * kLanes<Bits> + bit % kBitsPerPack;
  }

  // For the start of a word, or a position beyond the span.
  __device__ int count_before(int position) const {
    const int word = position / (kLanes<Bits> * kPacksPerWord);
    return word < kWords ? before[word] : kLongest;
  }

  // The inverse of position(), or the largest number for an element that is no outlier. A round is
  // an element for each thread, so it leads to the same bit of a later word.
  __device__ uint32_t rank(uint32_t position, int rounds_later) const {
    const uint32_t pack = position / kLanes<Bits>;
    const int bit = pack % kPacksPerWord * kBitsPerPack + position % kLanes<Bits>;
    const int word =
        pack / kPacksPerWord + rounds_later * (kThreads / kLanes<Bits> / kPacksPerWord);
    const auto up_to_it = static_cast<int32_t>(words[word] << (31 - bit));
    return (before[word] + popcount(up_to_it) - 1) | ~(up_to_it >> 31);
  }

 private:
  __device__ static uint32_t popcount(uint32_t bits) { return __popc(bits); }
};

}  // namespace gpuops::cuda
