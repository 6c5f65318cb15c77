#include "ops/outliers/cuda/walks.cuh"
#include "ops/outliers/mask.h"

namespace gpuops {
namespace cuda {
namespace {

// Short blocks keep the reads and the writes of the whole GPU close together.
constexpr int64_t kTilesPerBlock = 1;

template <class Bits>
__device__ void store_flags(uint8_t* aligned, Flags<Bits> flags) {
  const auto& words = flags.words;
  if constexpr (sizeof(Bits) == 1) {
    __stwb(reinterpret_cast<uint4*>(aligned), uint4{words[0], words[1], words[2], words[3]});
  } else if constexpr (sizeof(Bits) == 2) {
    __stwb(reinterpret_cast<uint2*>(aligned), uint2{words[0], words[1]});
  } else if constexpr (sizeof(Bits) == 4) {
    __stwb(reinterpret_cast<uint32_t*>(aligned), words[0]);
  } else {
    __stwb(reinterpret_cast<uint16_t*>(aligned), static_cast<uint16_t>(words[0]));
  }
}

// Stores those flags of the pack at `index` that lie in [begin, end).
template <class Bits>
__device__ __noinline__ void store_some_flags(uint8_t* mask, int64_t index, Flags<Bits> flags,
                                              int64_t begin, int64_t end) {
  if (begin <= index && index + kLanes<Bits> <= end && is_aligned(mask, kLanes<Bits>)) {
    return store_flags(mask + index, flags);
  }
#pragma unroll
  for (int lane = 0; lane < kLanes<Bits>; ++lane) {
    if (begin <= index + lane && index + lane < end) mask[index + lane] = flags[lane];
  }
}

template <class Bits, class Walk>
__global__ void __launch_bounds__(kThreads)
    write_mask(const __grid_constant__ Predicate predicate, Walk walk, uint8_t* mask) {
  walk_block(walk, predicate, [&](const Batch<Bits>& batch, const Flags<Bits>* flags) {
    if (batch.is_whole() && is_aligned(mask, kLanes<Bits>)) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) store_flags(mask + batch.index(i), flags[i]);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPacks && batch.index(i) < batch.end; ++i) {
      store_some_flags(mask, batch.index(i), flags[i], batch.begin, batch.end);
    }
  });
}

template <class Bits>
void launch_mask(const Mask& op, CudaStream stream) {
  with_walk<Bits>(op.predicate, op.repetition, kTilesPerBlock,
                  [&]<class Walk>(const Walk& walk, LaunchShape shape) {
                    launch(write_mask<Bits, Walk>, shape, stream, op.predicate, walk, op.flags);
                  });
}

}  // namespace
}  // namespace cuda

void Mask::run(CudaStream stream) const {
  with_width(predicate.x.type, [&]<class Bits>(Bits) { cuda::launch_mask<Bits>(*this, stream); });
}

}  // namespace gpuops
