// A thread sorts its slice in registers, and keeps it in shared memory, which can be indexed.
#include "collective/cuda/sort_registers.cuh"
#include "ops/order/cuda/regimes.h"
#include "ops/order/sorted_clip.h"
#include "runtime/cuda/device.h"
#include "slices/cuda/teams.cuh"
#include "slices/cuda/tiny_slices.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kSorters = 128;
// There is a kernel for slices of up to each of these sizes, since the many registers of a longer
// one would slow the shorter ones down.
constexpr int kSmallBytes = 64, kMediumBytes = 128, kLargeBytes = 256;
// Of a thread, and the shared memory that it may have for them.
constexpr int kMostRounds = 8, kRoundsBytes = 160;

constexpr int resident_blocks_for(int bytes, bool may_clip) {
  return bytes == kLargeBytes ? 5 : may_clip ? 6 : 7;
}

// Uses the first of these networks that is large enough, and returns the slice's length.
template <class Key, int kLength, int... kLarger>
__device__ int sort(const Teams& teams, const Slice& slice, Teams::Room<Key> column) {
  if constexpr (sizeof...(kLarger) > 0) {
    if (slice.all->length > kLength) return sort<Key, kLarger...>(teams, slice, column);
  }
  Key keys[kLength];
  const int length = teams.read(slice, 0, column, keys);
  sort_registers<kLength>(keys);
#pragma unroll
  for (int i = 0; i < kLength; ++i) column.bits[i * kSorters] = keys[i];
  return length;
}

// A block may take several *rounds* of slices. For each, shared memory has a column for each
// thread: the number of keys, and then the keys. Any totals of weights follow the first and only
// round.
template <class Key, int kBytes>
class Columns {
 public:
  static constexpr int kMost = kBytes / sizeof(Key);

  // Of a column.
  GPUOPS_HOST_DEVICE static int height(const Slices& slices) {
    const auto length = static_cast<uint32_t>(slices.length);
    return 1 + (kBytes == kSmallBytes ? 1 << bit_width(std::max(length, 2u) - 1) : kMost);
  }

  __device__ Columns(const Slices& slices, int round)
      : slices_(slices),
        own_(dynamic_shared<Key>() + round * height(slices) * kSorters + threadIdx.x) {}

  __device__ void fill(const Teams& teams, int64_t index) const {
    const Slice slice(slices_, index);
    const auto room = teams.fetch(slice, 0, own_ + kSorters, kSorters);
    if constexpr (kBytes > kSmallBytes) {
      *own_ = sort<Key, kMost * 5 / 8, kMost * 3 / 4, kMost>(teams, slice, room);
    } else if constexpr (kMost == 8) {
      *own_ = sort<Key, 2, 4, 8>(teams, slice, room);
    } else {
      *own_ = sort<Key, 2, 4, 8, 16>(teams, slice, room);
    }
  }

  // The same for all of a thread's rounds, as many at once as fill a batch. Its slices must be
  // linear, and have no `where`.
  template <int kLength = 2>
  __device__ static void fill_rounds(const Slices& slices, int64_t first, int rounds) {
    if constexpr (2 * kLength < kMost) {
      if (slices.length > kLength) return fill_rounds<2 * kLength>(slices, first, rounds);
    }
    const auto length = static_cast<int>(slices.length);
#pragma unroll 1
    for (int round = 0; round < rounds; round += kMost / kLength) {
      KeyBatch<Key> batch =
          load_tiny_slices<kLength, Key>(slices.x, slices.count, length, first + round * kSorters,
                                         kSorters, slices.codec.last_bits());
      convert_to_keys(slices.codec, batch.keys);
      Key* column = Columns(slices, round).own_;
#pragma unroll
      for (int own = 0; own < kMost / kLength; ++own, column += (1 + kLength) * kSorters) {
        if (round + own >= rounds) break;
        Key* keys = batch.keys + own * kLength;
        sort_registers<kLength>(keys);
        *column = length;
#pragma unroll
        for (int i = 0; i < kLength; ++i) column[(1 + i) * kSorters] = keys[i];
      }
    }
  }

  __device__ SortedSlice<Key, kSorters> sorted(int64_t index) const {
    auto* totals = reinterpret_cast<uint64_t*>(dynamic_shared<Key>() + height(slices_) * kSorters);
    return {slices_, index, own_ + kSorters, static_cast<int>(*own_), totals + threadIdx.x};
  }

 private:
  const Slices& slices_;
  Key* own_;
};

template <class Key, int kBytes, bool kSumsNarrowly = false>
__global__ void __launch_bounds__(kSorters, resident_blocks_for(kBytes, true))
    solve(const __grid_constant__ Statistic<ClipParameters> op, const __grid_constant__ Teams teams,
          int) {
  const int64_t slice = int64_t{blockIdx.x} * kSorters + threadIdx.x;
  if (slice >= op.slices.count) return;
  const Columns<Key, kBytes> columns(op.slices, 0);
  columns.fill(teams, slice);
  SortedClip<kSumsNarrowly, Key, kSorters>(op.parameters, columns.sorted(slice)).solve();
}

// A thread takes several `rounds` of the shortest slices.
template <class Key, int kBytes>
__global__ void __launch_bounds__(kSorters, resident_blocks_for(kBytes, false))
    solve(const __grid_constant__ Statistic<QuantileParameters> op,
          const __grid_constant__ Teams teams, int rounds) {
  const QuantileParameters& parameters = op.parameters;
  const int64_t first = int64_t{blockIdx.x} * rounds * kSorters + threadIdx.x;
  rounds =
      static_cast<int>(min(int64_t{rounds}, ceil_div<int64_t>(op.slices.count - first, kSorters)));
  const auto each_round = [&](int start, auto body) {
#pragma unroll 1
    for (int round = start; round < rounds && (kBytes == kSmallBytes || round == 0); ++round) {
      body(Columns<Key, kBytes>(op.slices, round), first + round * kSorters);
    }
  };
  bool are_tiny = false;
  if constexpr (kBytes == kSmallBytes) {
    are_tiny = 2 * op.slices.length * sizeof(Key) <= kBytes && op.slices.x.element.is_linear() &&
               !op.slices.where.exists;
    if (are_tiny) Columns<Key, kBytes>::fill_rounds(op.slices, first, rounds);
  }
  if (!are_tiny)
    each_round(1, [&](const auto&, int64_t slice) { teams.prefetch({op.slices, slice}); });
  bool are_usual = true;
  each_round(0, [&](const auto& columns, int64_t slice) {
    if (!are_tiny) columns.fill(teams, slice);
    are_usual = are_usual && columns.sorted(slice).is_usual(parameters);
  });
  if (kBytes == kSmallBytes && __all_sync(kWholeWarp, are_usual)) {
    return answer_usual(parameters, [&](auto answer) {
      each_round(0, [&](const auto& columns, int64_t slice) { answer(columns.sorted(slice)); });
    });
  }
  each_round(0,
             [&](const auto& columns, int64_t slice) { columns.sorted(slice).solve(parameters); });
}

template <class Key, int kBytes, int... kLarger, class Parameters>
bool launch_sorters(const Statistic<Parameters>& op, CudaStream stream) {
  constexpr int kMost = kBytes / sizeof(Key);
  const Slices& slices = op.slices;
  if (slices.length > kMost) {
    if constexpr (sizeof...(kLarger) > 0) return launch_sorters<Key, kLarger...>(op, stream);
    return false;
  }
  void (*kernel)(Statistic<Parameters>, Teams, int) = solve<Key, kBytes>;
  if constexpr (Parameters::kMayClip && sizeof(Key) == 4 && kBytes == kSmallBytes) {
    if (op.avoids_float64) kernel = solve<Key, kBytes, true>;
  }
  const int64_t all = ceil_div<int64_t>(slices.count, kSorters);
  const bool has_rounds = !Parameters::kMayClip && kBytes == kSmallBytes && !slices.is_weighted();
  const int height = Columns<Key, kBytes>::height(slices);
  const int most =
      has_rounds ? std::clamp<int>(kRoundsBytes / sizeof(Key) / height, 1, kMostRounds) : 1;
  const auto rounds = static_cast<int>(std::clamp<int64_t>(all / 8192, 1, most));
  const size_t bytes = kSorters * (rounds * height * sizeof(Key) +
                                   slices.is_weighted() * slices.length * sizeof(uint64_t));
  if (slices.is_weighted() && bytes > allow_most_shared_memory(kernel)) return false;
  launch(kernel, {ceil_div<int64_t>(all, rounds), kSorters, bytes}, stream, op,
         Teams(slices, kMost, kWarp, kWarp), rounds);
  return true;
}

}  // namespace

template <class Parameters>
bool solve_short(const Statistic<Parameters>& op, CudaStream stream) {
  // The kernels for longer slices have no registers for NarrowSums.
  if (op.avoids_float64 && op.slices.length > kSmallBytes / int{sizeof(uint32_t)}) return false;
  return with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    return launch_sorters<Key, kSmallBytes, kMediumBytes, kLargeBytes>(op, stream);
  });
}

template bool solve_short(const Statistic<QuantileParameters>&, CudaStream);
template bool solve_short(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
