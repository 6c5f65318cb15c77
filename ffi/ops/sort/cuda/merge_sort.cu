// A team sorts its slice in shared memory. Each key has its index in its low bits, so that no two
// are equal.
#include "collective/cuda/merge_sort.cuh"
#include "ops/sort/cuda/regimes.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch.cuh"
#include "slices/cuda/slice_tiles.cuh"

namespace gpuops::cuda {
namespace {

template <class Bits>
using Word = std::conditional_t<sizeof(Bits) <= 2, uint32_t,
                                std::conditional_t<sizeof(Bits) == 4, uint64_t, __uint128_t>>;
template <class Bits>
constexpr int kIndexBits = 4 * sizeof(Word<Bits>);
// Odd, so that neighbouring runs start in different banks.
template <class Bits>
constexpr int kRun = 128 / sizeof(Word<Bits>) + 1;

constexpr int kUsualBlock = 256;
constexpr int kInFlight = 6;

struct Layout {
  SliceTiles tiles;
  NarrowDivisor team_size;
  int pitch;
};

// The run has `count` words, and room for so many.
template <int kLength, class Word>
__device__ void sort_run(Word* run, int count, int room) {
  Word words[kLength];
#pragma unroll
  for (int i = 0; i < kLength; ++i) words[i] = i < count ? run[i] : ~Word{0};
  sort_registers<kLength>(words);
#pragma unroll
  for (int i = 0; i < kLength; ++i) {
    if (i < room) run[i] = words[i];
  }
}

template <int kRun, class Word>
__device__ void sort_slices(Word* words, const Layout& layout, int length) {
  const int size = layout.team_size.value(), slices = layout.tiles.slices();
#pragma unroll 1
  for (int thread = threadIdx.x; thread < slices * size; thread += blockDim.x) {
    const int slice = layout.team_size.quotient(thread);
    const int first = (thread - slice * size) * kRun;
    Word* run = words + slice * layout.pitch + first;
    if (length <= 3) {
      sort_run<3>(run, length, length);
    } else if (length <= kRun / 2) {
      sort_run<kRun / 2>(run, length, length);
    } else {
      sort_run<kRun>(run, length - first, size > 1 ? kRun : length);
    }
  }
  const int slice = layout.team_size.quotient(threadIdx.x);
  merge_runs<kRun>(slice < slices ? words + slice * layout.pitch : nullptr,
                   threadIdx.x - slice * size, size);
}

template <class Bits>
__global__ void __launch_bounds__(kLargestBlock)
    sort_tiles(const __grid_constant__ Sort op, const __grid_constant__ SortOrder<Bits> order,
               const __grid_constant__ Layout layout) {
  Word<Bits>* words = dynamic_shared<Word<Bits>>();
  const auto* x = static_cast<const Bits*>(op.x);
  const SliceTiles::Tile tile = layout.tiles[blockIdx.x];
#pragma unroll 1
  for (int first = threadIdx.x; first < tile.size(); first += kInFlight * blockDim.x) {
    SliceTiles::Place places[kInFlight];
    Bits bits[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      places[i] = tile[first + i * blockDim.x];
      bits[i] = places[i].exists ? __ldg(x + places[i].offset) : 0;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!places[i].exists) continue;
      words[places[i].slice * layout.pitch + places[i].index] =
          Word<Bits>{order.key(bits[i])} << kIndexBits<Bits> | places[i].index;
    }
  }
  __syncthreads();
  sort_slices<kRun<Bits>>(words, layout, static_cast<int>(op.length));

#pragma unroll 1
  for (int first = threadIdx.x; first < tile.size(); first += kInFlight * blockDim.x) {
    SliceTiles::Place places[kInFlight];
    Bits bits[kInFlight];
    uint32_t carried[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const SliceTiles::Place& place = places[i] = tile[first + i * blockDim.x];
      if (!place.exists) continue;
      const Word<Bits> word = words[place.slice * layout.pitch + place.index];
      const auto key = static_cast<Bits>(word >> kIndexBits<Bits>);
      const int index = static_cast<uint16_t>(word);
      const int64_t source = place.offset + (index - place.index) * op.inner;
      carried[i] = op.payload != nullptr ? __ldg(op.payload + source) : index;
      if (op.sorted == nullptr) continue;
      bits[i] = order.tells_element(key) ? order.element(key) : __ldg(x + source);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (!places[i].exists) continue;
      if (op.sorted != nullptr) static_cast<Bits*>(op.sorted)[places[i].offset] = bits[i];
      if (op.carries()) op.carried.store(places[i].offset, carried[i]);
    }
  }
}

}  // namespace

bool merge_sort(const Sort& op, CudaStream stream) {
  return with_width(op.type, [&]<class Bits>(Bits) {
    if (op.length > kLargestBlock * kRun<Bits>) return false;
    const auto length = static_cast<int>(op.length);
    const int size = ceil_div(length, kRun<Bits>);
    // A merge may read the word after its slice.
    const int pitch = (size > 1 ? size * kRun<Bits> + 1 : length) | 1;
    const size_t bytes = pitch * sizeof(Word<Bits>);
    const auto fitting = static_cast<int>(allow_most_shared_memory(sort_tiles<Bits>) / bytes);
    if (fitting == 0) return false;
    // So many fill a sector, of the elements and of what they carry.
    const int together = 32 / std::min<int>(sizeof(Bits), 4);
    const int wanted =
        size == 1 ? kUsualBlock * std::max(kRun<Bits> / pitch, 1)
                  : std::max<int>(kUsualBlock / size, std::min<int64_t>(op.inner, together));
    const int most = std::min({wanted, fitting, size == 1 ? wanted : kLargestBlock / size});
    const SliceTiles tiles(op.outer, length, op.inner, most, together);
    const int threads = size == 1 ? kUsualBlock : round_up(tiles.slices() * size, kWarp);
    launch(sort_tiles<Bits>, {tiles.count(), threads, tiles.slices() * bytes}, stream, op,
           SortOrder<Bits>(op.type, op.descending), Layout{tiles, NarrowDivisor(size), pitch});
    return true;
  });
}

}  // namespace gpuops::cuda
