#include "cuda/strips.cuh"
#include "cuda/tiles.cuh"
#include "ops/mask.h"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPacks = 4;

template <class Bits>
using MaskTiles = Tiles<Bits, kThreads, kPacks>;
template <class Bits>
using MaskStrips = Strips<Bits, kThreads, kPacks>;

template <class Bits>
__device__ __noinline__ void store_some_flags(uint8_t* mask, int64_t index, Flags<Bits> flags,
                                              int64_t begin, int64_t end) {
#pragma unroll
  for (int lane = 0; lane < kLanes<Bits>; ++lane) {
    if (begin <= index + lane && index + lane < end) mask[index + lane] = flags[lane];
  }
}

// Stores those flags of the pack at `index` that lie in [begin, end).
template <class Bits>
__device__ void store_flags(uint8_t* mask, int64_t index, Flags<Bits> flags, int64_t begin,
                            int64_t end) {
  if (index < begin || index + kLanes<Bits> > end || !is_aligned(mask, kLanes<Bits>)) {
    store_some_flags(mask, index, flags, begin, end);
  } else if constexpr (sizeof(Bits) == 1) {
    *reinterpret_cast<uint4*>(mask + index) = {flags.words[0], flags.words[1], flags.words[2],
                                               flags.words[3]};
  } else if constexpr (sizeof(Bits) == 2) {
    *reinterpret_cast<uint2*>(mask + index) = {flags.words[0], flags.words[1]};
  } else if constexpr (sizeof(Bits) == 4) {
    *reinterpret_cast<uint32_t*>(mask + index) = flags.words[0];
  } else {
    *reinterpret_cast<uint16_t*>(mask + index) = flags.words[0];
  }
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    mask_tiles(const __grid_constant__ Predicate predicate, MaskTiles<Bits> tiles, uint8_t* mask) {
  const int64_t start = int64_t{blockIdx.x} * tiles.kSize;
  Flags<Bits> flags[kPacks];
  tiles.test(predicate, start, flags);
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    store_flags(mask, start + tiles.position(i), flags[i], 0, predicate.size);
  }
}

template <class Bits>
__global__ void __launch_bounds__(kThreads) mask_strips(const __grid_constant__ Predicate predicate,
                                                        MaskStrips<Bits> strips, uint8_t* mask) {
  const auto strip = strips.strip();
  strips.test(predicate, strip, [&](int64_t index, Flags<Bits> flags) {
    store_flags(mask, index, flags, strip.begin, strip.end);
  });
}

}  // namespace
}  // namespace cuda

void Mask::run(CudaStream stream) const {
  with_width(predicate.x.type, [&]<class Bits>(Bits) {
    if (cuda::MaskStrips<Bits>::suits(repetition, predicate.run.value())) {
      const cuda::MaskStrips<Bits> strips(predicate.size, repetition);
      cuda::launch(cuda::mask_strips<Bits>, strips.launch_shape(), stream, predicate, strips,
                   flags);
    } else {
      const cuda::MaskTiles<Bits> tiles(predicate);
      cuda::launch(cuda::mask_tiles<Bits>, tiles.launch_shape(), stream, predicate, tiles, flags);
    }
  });
}

}  // namespace gpuops
