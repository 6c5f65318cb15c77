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
constexpr int kTinyElements = 8;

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
    if (length <= kRun / 2) {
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
__device__ Word<Bits> word_of(const SortOrder<Bits>& order, Bits bits, int index) {
  return Word<Bits>{order.key(bits)} << kIndexBits<Bits> | index;
}

// Writes the words that `each(visit)` gives as `visit(i, word, rank, offset)`. It asks once what is
// wanted, and starts all loads before any store.
template <int kCount, class Bits, class Each>
__device__ void write(const Sort& op, const SortOrder<Bits>& order, Each each) {
  const auto index = [](Word<Bits> word) -> int { return static_cast<uint16_t>(word); };
  if (op.sorted != nullptr) {
    Bits bits[kCount];
    each([&](int i, Word<Bits> word, int rank, int64_t offset) {
      const auto key = static_cast<Bits>(word >> kIndexBits<Bits>);
      bits[i] = order.element(key);
      if (order.tells_element(key)) return;
      bits[i] = __ldg(static_cast<const Bits*>(op.x) + offset + (index(word) - rank) * op.inner);
    });
    each(
        [&](int i, auto, int, int64_t offset) { static_cast<Bits*>(op.sorted)[offset] = bits[i]; });
  }
  if (op.payload != nullptr) {
    uint32_t words[kCount], *carried = static_cast<uint32_t*>(op.carried.data);
    each([&](int i, Word<Bits> word, int rank, int64_t offset) {
      words[i] = __ldg(op.payload + offset + (index(word) - rank) * op.inner);
    });
    each([&](int i, auto, int, int64_t offset) { carried[offset] = words[i]; });
  } else if (op.carries()) {
    op.carried.with_elements([&](auto* carried) {
      each([&](int, Word<Bits> word, int, int64_t offset) { carried[offset] = index(word); });
    });
  }
}

// A thread has a few slices of up to kLength in its registers.
template <class Bits, int kLength>
__global__ void __launch_bounds__(kUsualBlock)
    sort_tiny(const __grid_constant__ Sort op, const __grid_constant__ SortOrder<Bits> order,
              Divisor inner) {
  constexpr int kSlices = kTinyElements / kLength;
  Word<Bits> words[kSlices][kLength];
  Bits bits[kTinyElements];
  int64_t starts[kSlices];
  int lengths[kSlices];
#pragma unroll
  for (int i = 0; i < kSlices; ++i) {
    const int64_t slice = (int64_t{blockIdx.x} * kSlices + i) * kUsualBlock + threadIdx.x;
    starts[i] = slice + inner.quotient(slice) * op.inner * (op.length - 1);
    lengths[i] = slice < op.outer * op.inner ? static_cast<int>(op.length) : 0;
  }
  const auto each = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kTinyElements; ++i) {
      const int slice = i / kLength, rank = i % kLength;
      if (rank < lengths[slice])
        visit(i, words[slice][rank], rank, starts[slice] + rank * op.inner);
    }
  };
  memset(words, 0xff, sizeof(words));
  each([&](int i, auto, int, int64_t offset) {
    bits[i] = __ldg(static_cast<const Bits*>(op.x) + offset);
  });
  each([&](int i, Word<Bits>& word, int index, int64_t) { word = word_of(order, bits[i], index); });
#pragma unroll
  for (auto& own : words) sort_registers<kLength>(own);
  write<kTinyElements>(op, order, each);
}

template <class Bits>
__global__ void __launch_bounds__(kLargestBlock)
    sort_tiles(const __grid_constant__ Sort op, const __grid_constant__ SortOrder<Bits> order,
               const __grid_constant__ Layout layout) {
  Word<Bits>* words = dynamic_shared<Word<Bits>>();
  const SliceTiles::Tile tile = layout.tiles[blockIdx.x];
  const auto each_batch = [&](auto body) {
#pragma unroll 1
    for (int first = threadIdx.x; first < tile.size(); first += kInFlight * blockDim.x) {
      SliceTiles::Place places[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) places[i] = tile[first + i * blockDim.x];
      body([&](auto visit) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const auto [slice, index, offset, exists] = places[i];
          if (exists) visit(i, words[slice * layout.pitch + index], index, offset);
        }
      });
    }
  };
  each_batch([&](auto each) {
    Bits bits[kInFlight];
    each([&](int i, auto&, int, int64_t offset) {
      bits[i] = __ldg(static_cast<const Bits*>(op.x) + offset);
    });
    each([&](int i, Word<Bits>& word, int index, int64_t) {
      word = word_of(order, bits[i], index);
    });
  });
  __syncthreads();
  sort_slices<kRun<Bits>>(words, layout, static_cast<int>(op.length));
  each_batch([&](auto each) { write<kInFlight>(op, order, each); });
}

}  // namespace

bool merge_sort(const Sort& op, CudaStream stream) {
  return with_width(op.type, [&]<class Bits>(Bits) {
    if (op.length > kLargestBlock * kRun<Bits>) return false;
    const auto length = static_cast<int>(op.length);
    const SortOrder<Bits> order(op.type, op.descending);
    if (length <= 4) {
      const int64_t per_block = kUsualBlock * kTinyElements / (length <= 2 ? 2 : 4);
      launch(length <= 2 ? sort_tiny<Bits, 2> : sort_tiny<Bits, 4>,
             {ceil_div(op.outer * op.inner, per_block), kUsualBlock}, stream, op, order,
             Divisor(op.inner));
      return true;
    }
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
    launch(sort_tiles<Bits>, {tiles.count(), threads, tiles.slices() * bytes}, stream, op, order,
           Layout{tiles, NarrowDivisor(size), pitch});
    return true;
  });
}

}  // namespace gpuops::cuda
