// A thread folds neighbouring rows of one column while their id stays the same. It hands each such
// run to a table in shared memory, which the block in the end hands to the one in device memory.
#include <algorithm>

#include "numeric/divisor.h"
#include "ops/segment/cuda/atomics.cuh"
#include "ops/segment/segment.h"
#include "runtime/cuda/answer_each.cuh"
#include "runtime/cuda/device.h"
#include "slices/cuda/key_batch.cuh"
#include "slices/cuda/load_keys.cuh"
#include "slices/cuda/pack.cuh"

namespace gpuops::segment {
namespace {

using namespace cuda;

// The rows of a thread's batch.
constexpr int kRows = 2 * kQuad;
constexpr uint32_t kNoPlace = UINT32_MAX;

struct Plan {
  bool loads_quads;
  int slots;
  int copies;
  Divisor columns;
  int64_t batches;
  int64_t batches_per_block;
};

// If it holds all places, lanes keep apart in several copies of each slot. Otherwise a slot serves
// the first place that asks for it, which a crowded one is likely to be.
template <class Reducer, bool kHoldsAll>
class SharedTable {
 public:
  using Total = typename Reducer::Total;
  using Word = typename Reducer::Word;

  // A slot has its copies, and then a scale or an owner.
  static size_t slot_bytes(int copies) { return copies * sizeof(Total) + sizeof(Word); }

  __device__ SharedTable(const Plan& plan, const Word* scales, Total* totals)
      : plan_(plan), totals_(totals), pitch_(plan.slots * plan.copies) {
    for (int i = threadIdx.x; i < pitch_ * kParts; i += blockDim.x) parts()[i] = 0;
    for (int slot = threadIdx.x; slot < plan.slots; slot += blockDim.x) {
      labels()[slot] = !kHoldsAll ? kNoPlace : Reducer::kIsScaled ? scales[slot] : 0;
    }
    __syncthreads();
  }

  __device__ Word* labels() const { return reinterpret_cast<Word*>(parts() + pitch_ * kParts); }

  __device__ void combine(uint32_t place, const Total& own) const {
    if (place == kNoPlace) return;
    uint32_t entry = place * plan_.copies + (threadIdx.x & (plan_.copies - 1));
    if (!kHoldsAll) {
      entry = (place + place / kMostSlots) & (plan_.slots - 1);
      auto* label = reinterpret_cast<uint32_t*>(labels() + entry);
      uint32_t owner = *const_cast<volatile uint32_t*>(label);
      if (owner == kNoPlace) owner = atomicCAS(label, kNoPlace, place);
      if (owner != place && owner != kNoPlace) return combine_atomically(totals_ + place, own);
    }
#pragma unroll
    for (int i = 0; i < Total::kCells; ++i) {
      if constexpr (Total::kAdds) {
        // Shared memory has no quick addition of 64 bits. The upper half seldom changes.
        Part* lower = parts() + 2 * i * pitch_ + entry;
        if (own.cells[i] == 0) continue;
        const uint64_t sum = own.cells[i] + atomicAdd(lower, static_cast<uint32_t>(own.cells[i]));
        if (sum >> 32 != 0) atomicAdd(lower + pitch_, static_cast<uint32_t>(sum >> 32));
      } else {
        atomicMax(parts() + entry, own.cells[i]);
      }
    }
  }

  __device__ void hand_over() const {
    __syncthreads();
    for (int slot = threadIdx.x; slot < plan_.slots; slot += blockDim.x) {
      Total total{};
      for (int copy = 0; copy < plan_.copies; ++copy) {
        const Part* first = parts() + slot * plan_.copies + ((slot + copy) & (plan_.copies - 1));
        Part own[kParts];
#pragma unroll
        for (int i = 0; i < kParts; ++i) own[i] = first[i * pitch_];
        Total part;
        memcpy(&part, own, sizeof(part));
        total.combine(part);
      }
      const auto place = static_cast<uint32_t>(kHoldsAll ? slot : labels()[slot]);
      if (place != kNoPlace) combine_atomically(totals_ + place, total);
    }
  }

  static constexpr int kMostSlots = 4096;

 private:
  using Part = std::conditional_t<Total::kAdds, unsigned, Atomic<typename Total::Cell>>;
  static constexpr int kParts = sizeof(Total) / sizeof(Part);

  __device__ static Part* parts() { return dynamic_shared<Part>(); }

  const Plan& plan_;
  Total* totals_;
  int pitch_;
};

// Reads `count` elements that lie `step` apart. The other lanes repeat the last.
template <class Word>
__device__ void load_rows(const void* data, DType type, int64_t first, int64_t step, int count,
                          bool as_quads, Word (&words)[kRows]) {
  with_width_for<Word>(type, [&]<class Bits>(Bits) {
    const Bits* from = static_cast<const Bits*>(data) + first;
    if (as_quads) return load_quad(from, words), load_quad(from + kQuad, words + kQuad);
#pragma unroll
    for (int i = 0; i < kRows; ++i, from += i < count ? step : 0) words[i] = __ldg(from);
  });
}

template <class Reducer, bool kHoldsAll>
__global__ void __launch_bounds__(kLargestBlock)
    accumulate(const __grid_constant__ Rows rows, const __grid_constant__ Reducer reducer,
               const __grid_constant__ Plan plan, const typename Reducer::Word* __restrict__ scales,
               typename Reducer::Total* totals) {
  using Word = typename Reducer::Word;
  using Total = typename Reducer::Total;
  const SharedTable<Reducer, kHoldsAll> table(plan, scales, totals);
  const int64_t begin = blockIdx.x * plan.batches_per_block;
  const int64_t end = min(begin + plan.batches_per_block, plan.batches);
  uint32_t current = kNoPlace;
  Total run{};
  for (int64_t batch = begin + threadIdx.x; batch < end; batch += blockDim.x) {
    int64_t row = batch;
    const auto column = static_cast<uint32_t>(plan.columns.peel(row));
    row *= kRows;
    const int count = static_cast<int>(min(rows.count - row, int64_t{kRows}));
    const bool as_quads = plan.loads_quads && count == kRows;
    uint32_t places[kRows];
    Word words[kRows], own_scales[kRows] = {};
    load_rows(rows.ids, rows.id_type, row, 1, count, as_quads, places);
    load_rows(rows.data, rows.type, row * rows.columns + column, rows.columns, count,
              as_quads && rows.columns == 1, words);
    reducer.decode(words);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const bool counts = places[i] < rows.segments && i < count;
      places[i] = counts ? places[i] * static_cast<uint32_t>(rows.columns) + column : kNoPlace;
    }
    const auto look_up = [&](auto read) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) own_scales[i] = places[i] == kNoPlace ? 0 : read(places[i]);
    };
    if constexpr (Reducer::kIsScaled) {
      kHoldsAll ? look_up([&](uint32_t place) { return table.labels()[place]; })
                : look_up([&](uint32_t place) { return scales[place]; });
    } else if (!Total::kAdds && !kHoldsAll) {
      // Reading a maximum is quicker than raising it, and a stale one from the first-level cache
      // does no harm.
      look_up([&](uint32_t place) { return static_cast<Word>(totals[place].cells[0]); });
#pragma unroll
      for (int i = 0; i < kRows; ++i) places[i] = words[i] > own_scales[i] ? places[i] : kNoPlace;
    }
    // Looking for runs doubles the work where there are few.
    if (__popc(__ballot_sync(__activemask(), places[0] != places[1])) > kWarp / 2) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        Total own{};
        reducer.fold(own, words[i], own_scales[i]);
        table.combine(places[i], own);
      }
      continue;
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (places[i] != current) {
        table.combine(current, run);
        current = places[i], run = {};
      }
      reducer.fold(run, words[i], own_scales[i]);
    }
  }
  table.combine(current, run);
  table.hand_over();
}

template <class Reducer>
void launch_accumulate(const Rows& rows, const Reducer& reducer,
                       const typename Reducer::Word* scales, typename Reducer::Total* totals,
                       CudaStream stream) {
  using Table = SharedTable<Reducer, true>;
  // A block takes enough batches to repay its table.
  constexpr int64_t kLeastBatches = 8192;
  auto* kernel = accumulate<Reducer, true>;
  const size_t room = allow_most_shared_memory(kernel);
  const int64_t places = rows.places();
  Plan plan{is_aligned(rows.data, kPackBytes) && is_aligned(rows.ids, kPackBytes),
            Table::kMostSlots,
            1,
            Divisor(rows.columns),
            ceil_div<int64_t>(rows.count, kRows) * rows.columns,
            kLeastBatches};
  int threads = kLargestBlock / 2;
  if (places * Table::slot_bytes(1) <= room) {
    threads = kLargestBlock;
    plan.slots = static_cast<int>(places);
    const int64_t share =
        ceil_div<int64_t>(plan.batches, device_attribute(cudaDevAttrMultiProcessorCount));
    plan.batches_per_block = round_up<int64_t>(std::max(share, places / 4), threads);
    // The cache needs some of that memory.
    const auto fits = [&](int copies) {
      return places * Table::slot_bytes(copies) <= room / 3 * 2;
    };
    while (plan.copies < kWarp && fits(2 * plan.copies) && places * plan.copies < share)
      plan.copies *= 2;
  } else {
    allow_most_shared_memory(kernel = accumulate<Reducer, false>);
    while (plan.slots * Table::slot_bytes(1) > room / 2) plan.slots /= 2;
    const int64_t share = plan.batches / (2 * device_attribute(cudaDevAttrMultiProcessorCount));
    plan.batches_per_block = std::min(round_up<int64_t>(share + 1, threads), kLeastBatches);
  }
  const int64_t blocks = ceil_div(plan.batches, plan.batches_per_block);
  launch(kernel, {blocks, threads, plan.slots * Table::slot_bytes(plan.copies)}, stream, rows,
         reducer, plan, scales, totals);
}

}  // namespace

void Accumulate::run(CudaStream stream) const {
  with_tables([&](const auto& reducer, const auto* scales, auto* totals) {
    cuda::clear(totals, rows.places() * sizeof(*totals), stream);
    if (rows.places() > 0 && rows.count > 0)
      launch_accumulate(rows, reducer, scales, totals, stream);
  });
}

void Finish::run(CudaStream stream) const {
  with_finisher([&](const auto& finisher) { cuda::answer_each(finisher, places, stream); });
}

}  // namespace gpuops::segment
