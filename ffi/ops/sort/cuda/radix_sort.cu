// Adinets and Merrill's Onesweep, around CUB's ranking. CUB's own sorts one row at a time, puts
// negative NaNs first, and cannot skip a digit without the host's help.
#include <cuda_pipeline_primitives.h>

#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>

#include "ops/sort/cuda/regimes.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/row_batch.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kDigitBits = 8, kBins = 1 << kDigitBits;
// Measured on an H200. Matching by atomics beats ballots, since it spills no registers.
constexpr int kPassThreads = 512, kPassBlocks = 2;
template <class Bits>
constexpr int kItems = sizeof(Bits) == 8 ? 13 : 20;
template <class Bits>
constexpr int kTile = kPassThreads * kItems<Bits>;

using Count = unsigned long long;

// What a tile tells the later ones of its row about one bin: its own count, or where it ends.
class Progress {
 public:
  using Word = Count;

  // The words start as 0. Each pass has tags of its own.
  __device__ Progress(Word* word, int pass) : word_(word), tag_(pass + 1) {}

  __device__ void tell(bool is_end, Word number) const {
    Atomic(*word_).store((2 * tag_ + is_end) << kNumberBits | number, ::cuda::memory_order_relaxed);
  }

  // Blocks start in the order of their indices, so the `earlier` tiles are running or done.
  __device__ Word start(int earlier) const {
    constexpr int kAtOnce = 4;
    Word sum = 0;
    for (int back = 1;;) {
      Word words[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        words[i] = Atomic(*(word_ - int64_t{min(back + i, earlier)} * kBins))
                       .load(::cuda::memory_order_relaxed);
      }
#pragma unroll
      for (const Word word : words) {
        if (word >> (kNumberBits + 1) != tag_) break;
        sum += word % (Word{1} << kNumberBits);
        if (word >> kNumberBits & 1) return sum;
        ++back;
      }
    }
  }

 private:
  static constexpr int kNumberBits = 8 * sizeof(Word) - 5;
  using Atomic = ::cuda::atomic_ref<Word, ::cuda::thread_scope_device>;

  Word* word_;
  Word tag_;
};

template <class Bits>
struct Plan {
  SortOrder<Bits> order;
  int digits;
  // Less than kTile where shared memory is short.
  int tile_size;
  NarrowDivisor tiles;  // Of a row.
  // A bit for each digit that varies within some row. Only those take a pass.
  uint32_t* varying;
  // For each row, digit and bin: its size, and then its start.
  Count* bins;
  Progress::Word* progress;
  // The last pass writes to the first of each, and the others take turns.
  Bits* elements[2];
  uint32_t* carried[2];
};

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    count_digits(const __grid_constant__ Sort op, const __grid_constant__ Plan<Bits> plan,
                 int parts) {
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  constexpr int kLanes = KeyBatch<Key>::kLanes;
  __shared__ uint32_t counts[sizeof(Bits) * kBins];
  for (int i = threadIdx.x; i < sizeof(Bits) * kBins; i += kThreads) counts[i] = 0;
  __syncthreads();
  const int64_t slice = blockIdx.x / parts;
  const Row row{static_cast<const std::byte*>(op.x) + slice * op.length * sizeof(Bits),
                {Kind::kUnsigned, sizeof(Bits)},
                op.length};
#pragma unroll 1
  for (int64_t first = blockIdx.x % parts * kThreads * kLanes + threadIdx.x * kQuad;
       first < op.length; first += parts * kThreads * kLanes) {
    KeyBatch<Key> batch = RowBatch<Key>(row, first, kThreads * kQuad).bits();
    const auto each = [&](auto body) {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) body(batch.keys[lane], lane);
    };
    plan.order.is_float() ? each([&](Key& own, int) { own = plan.order.float_key(own); })
                          : each([&](Key& own, int) { own = plan.order.integer_key(own); });
    const auto count = [&](Key key, int) {
      key >>= op.ignored_bits;
#pragma unroll
      for (int digit = 0; digit < sizeof(Bits); ++digit)
        atomicAdd(counts + digit * kBins + (key >> kDigitBits * digit) % kBins, 1);
    };
    batch.present == batch.kAll ? each(count) : each([&](Key key, int lane) {
      if (batch.has(lane)) count(key, lane);
    });
  }
  __syncthreads();
  for (int i = threadIdx.x; i < plan.digits * kBins; i += kThreads) {
    if (counts[i] != 0) atomicAdd(plan.bins + slice * plan.digits * kBins + i, Count{counts[i]});
  }
}

__global__ void __launch_bounds__(kBins)
    place_bins(Count* bins, uint32_t* varying, int digits, Count length) {
  using Scan = cub::BlockScan<Count, kBins>;
  __shared__ Scan::TempStorage storage;
  Count& own = bins[int64_t{blockIdx.x} * kBins + threadIdx.x];
  const bool varies = __syncthreads_or(own != 0 && own != length);
  if (varies && threadIdx.x == 0) atomicOr(varying, 1 << blockIdx.x % digits);
  Scan(storage).ExclusiveSum(own, own);
}

using Ranker =
    cub::BlockRadixRankMatchEarlyCounts<kPassThreads, kDigitBits, false, cub::BLOCK_SCAN_WARP_SCANS,
                                        cub::WARP_MATCH_ATOMIC_OR>;

struct AsDigit {
  __device__ uint32_t Digit(uint32_t digit) const { return digit; }
};

// With kIsInteger or kIsFloat, it need not ask which the elements are.
template <class Bits, bool kIsInteger, bool kIsFloat>
__global__ void __launch_bounds__(kPassThreads, kPassBlocks)
    sort_by_digit(const __grid_constant__ Sort op, const __grid_constant__ Plan<Bits> plan,
                  int digit) {
  constexpr int kEach = kItems<Bits>;
  __shared__ int64_t shifts[kBins];
  const uint32_t passes = max(*plan.varying, 1u);
  if ((passes >> digit & 1) == 0) return;
  const bool is_first = passes % (1 << digit) == 0;
  const int later = __popc(passes >> digit) - 1;
  const auto digit_of = [&, shift = op.ignored_bits + kDigitBits * digit](Bits bits) -> uint32_t {
    const Bits key = kIsInteger ? plan.order.integer_key(bits)
                     : kIsFloat ? plan.order.float_key(bits)
                                : plan.order.key(bits);
    return (key >> shift) % kBins;
  };

  const int slice = plan.tiles.quotient(blockIdx.x);
  const int tile = blockIdx.x - slice * plan.tiles.value();
  const int64_t row = slice * op.length, before = int64_t{tile} * plan.tile_size;
  const auto size = static_cast<int>(min(op.length - before, int64_t{plan.tile_size}));
  // Each warp has consecutive elements.
  const int first = threadIdx.x / kWarp * kWarp * kEach + lane_index();
  const auto each_item = [&](auto body) {
    if (size == kTile<Bits>) {
#pragma unroll
      for (int i = 0; i < kEach; ++i) body(i, true);
    } else {
#pragma unroll
      for (int i = 0; i < kEach; ++i) body(i, first + i * kWarp < size);
    }
  };

  const Bits* from = is_first ? static_cast<const Bits*>(op.x) : plan.elements[1 - later % 2];
  from += row + before + first;
  Bits elements[kEach];
  uint32_t digits[kEach];
  each_item([&](int i, bool exists) { elements[i] = exists ? __ldg(from + i * kWarp) : 0; });
  each_item([&](int i, bool exists) { digits[i] = exists ? digit_of(elements[i]) : kBins - 1; });

  const Progress progress(plan.progress + int64_t{blockIdx.x} * kBins + threadIdx.x, digit);
  int ranks[kEach], count, in_tile[1];
  Ranker(*dynamic_shared<Ranker::TempStorage>())
      .RankKeys(digits, ranks, AsDigit(), in_tile, [&](int (&counts)[1]) {
        count = counts[0] - (threadIdx.x == kBins - 1 ? kTile<Bits> - size : 0);
        if (threadIdx.x < kBins && tile > 0) progress.tell(false, count);
      });
  __syncthreads();

  Bits* ranked = dynamic_shared<Bits>();
  auto* carried = reinterpret_cast<uint32_t*>(ranked + plan.tile_size);
  const uint32_t* words = is_first ? op.payload : plan.carried[1 - later % 2];
  if (op.carries() && words != nullptr) {
    words += row + before + first;
    each_item([&](int i, bool exists) {
      if (exists) __pipeline_memcpy_async(carried + ranks[i], words + i * kWarp, 4);
    });
    __pipeline_commit();
  } else if (op.carries()) {
    each_item([&](int i, bool exists) {
      if (exists) carried[ranks[i]] = before + first + i * kWarp;
    });
  }
  each_item([&](int i, bool exists) {
    if (exists) ranked[ranks[i]] = elements[i];
  });
  if (threadIdx.x < kBins) {
    const Count start =
        tile > 0 ? progress.start(tile)
                 : plan.bins[(int64_t{slice} * plan.digits + digit) * kBins + threadIdx.x];
    progress.tell(true, start + count);
    shifts[threadIdx.x] = row + start - in_tile[0];
  }
  __pipeline_wait_prior(0);
  __syncthreads();

  const auto write = [&](Bits* to, auto* carried_to) {
#pragma unroll 6
    for (int rank = threadIdx.x; rank < size; rank += kPassThreads) {
      const Bits element = ranked[rank];
      const int64_t place = shifts[digit_of(element)] + rank;
      if (to != nullptr) to[place] = element;
      if (carried_to != nullptr) carried_to[place] = carried[rank];
    }
  };
  Bits* to = later == 0 ? static_cast<Bits*>(op.sorted) : plan.elements[later % 2];
  later == 0 && op.carried.wide ? write(to, static_cast<int64_t*>(op.carried.data))
                                : write(to, plan.carried[later % 2]);
}

template <class Bits>
auto pass_for(DType type) {
  if constexpr (sizeof(Bits) == 2 || sizeof(Bits) == 4) {
    return type.is_float() ? sort_by_digit<Bits, false, true> : sort_by_digit<Bits, true, false>;
  } else {
    return sort_by_digit<Bits, false, false>;
  }
}

template <class Bits>
void sort_rows(const Sort& op, CudaStream stream) {
  static_assert(kTile<Bits> >= Sort::kLeastTile && kBins * sizeof(Count) == Sort::kCountBytes);
  require(op.inner == 1, "this GPU has too little shared memory");
  const auto pass = pass_for<Bits>(op.type);
  const size_t item_bytes = sizeof(Bits) + sizeof(uint32_t) * op.carries();
  const int tile_size =
      std::min<int>(kTile<Bits>, allow_most_shared_memory(pass) / item_bytes / kWarp * kWarp);
  const size_t bytes = std::max(sizeof(Ranker::TempStorage), tile_size * item_bytes);
  const int64_t size = op.outer * op.length, tiles = ceil_div<int64_t>(op.length, tile_size);
  require(tiles * op.outer <= INT32_MAX, "the array is too large for one launch");
  const int digits = ceil_div<int>(8 * sizeof(Bits) - op.ignored_bits, kDigitBits);
  Workspace workspace = op.workspace;
  const int64_t bins = op.outer * digits * kBins, zeros = 1 + bins + op.outer * tiles * kBins;
  Count* counts = workspace.take<Count>(zeros);
  // Whole lines, so that a pass reads no sector twice.
  struct alignas(128) Line {};
  const auto spare = [&]<class T>(T, bool is_needed) {
    const auto lines = ceil_div<int64_t>(size * sizeof(T), sizeof(Line));
    return is_needed ? reinterpret_cast<T*>(workspace.take<Line>(lines)) : nullptr;
  };
  const Plan<Bits> plan{
      SortOrder<Bits>(op.type, op.descending),
      digits,
      tile_size,
      NarrowDivisor(static_cast<int>(tiles)),
      reinterpret_cast<uint32_t*>(counts),
      counts + 1,
      counts + 1 + bins,
      {op.sorted != nullptr ? static_cast<Bits*>(op.sorted) : spare(Bits{}, digits > 2),
       spare(Bits{}, digits > 1)},
      {static_cast<uint32_t*>(op.carried.data), spare(uint32_t{}, digits > 1 && op.carries())}};

  clear(counts, zeros * sizeof(Count), stream);
  const int64_t resident = resident_blocks(count_digits<Bits>, kThreads, 0);
  // A block counts in 32 bits.
  const auto parts = static_cast<int>(
      std::clamp(ceil_div(2 * resident, op.outer), op.length / INT32_MAX + 1, tiles));
  launch(count_digits<Bits>, {op.outer * parts, kThreads}, stream, op, plan, parts);
  launch(place_bins, {op.outer * digits, kBins}, stream, plan.bins, plan.varying, digits,
         op.length);
  for (int digit = 0; digit < digits; ++digit)
    launch(pass, {op.outer * tiles, kPassThreads, bytes}, stream, op, plan, digit);
}

}  // namespace

void radix_sort(const Sort& op, CudaStream stream) {
  with_width(op.type, [&]<class Bits>(Bits) { sort_rows<Bits>(op, stream); });
}

}  // namespace gpuops::cuda
