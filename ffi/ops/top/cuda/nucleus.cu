#include "ops/top/nucleus.h"
#include "runtime/cuda/answer_each.cuh"
#include "runtime/cuda/device.h"
#include "slices/cuda/row_batch.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    weigh_bins(const __grid_constant__ WeighBins op, const __grid_constant__ SortOrder<Bits> order,
               int parts) {
  using Key = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  constexpr int kLanes = KeyBatch<Key>::kLanes;
  // Shared memory adds only 32 bits at once, so the carries have words of their own.
  const int cells = op.level.cells();
  uint32_t *sums = dynamic_shared<uint32_t>(), *carries = sums + cells;
  for (int i = threadIdx.x; i < 2 * cells; i += kThreads) sums[i] = 0;
  const int64_t slice = blockIdx.x / parts;
  Row row = op.rows[slice];
  row.type.bytes = sizeof(Bits), row.element = nullptr;
  const auto low = static_cast<Key>(op.level.low(slice));
  __syncthreads();
  const int64_t batches = ceil_div<int64_t>(row.length, kThreads * kLanes);
#pragma unroll 1
  for (int64_t turn = blockIdx.x % parts; turn < batches; turn += parts) {
    const int64_t first =
        (op.goes_back ? batches - 1 - turn : turn) * kThreads * kLanes + threadIdx.x * kQuad;
    // The lanes with no element are zeros.
    const KeyBatch<Key> batch = RowBatch<Key>(row, first, kThreads * kQuad).bits();
#pragma unroll
    for (const Key bits : batch.keys) {
      op.level.weigh<Key>(Magnitudes::of<Bits>(order, bits), low, [&](int cell, uint32_t amount) {
        if (atomicAdd(sums + cell, amount) + amount < amount) atomicAdd(carries + cell, 1);
      });
    }
  }
  __syncthreads();
  auto* all = reinterpret_cast<unsigned long long*>(op.cells) + slice * cells;
  for (int i = threadIdx.x; i < cells; i += kThreads) {
    const uint64_t sum = uint64_t{carries[i]} << 32 | sums[i];
    if (parts == 1) all[i] = sum;
    if (parts > 1 && sum != 0) atomicAdd(all + i, sum);
  }
}

__global__ void __launch_bounds__(kThreads) narrow_to_bin(const __grid_constant__ NarrowToBin op) {
  __shared__ Interval<int> used;
  Mass* masses = dynamic_shared<Mass>();
  if (threadIdx.x == 0) used = {op.groups(), 0};
  __syncthreads();
  for (int group = threadIdx.x; group < op.groups(); group += kThreads) {
    masses[group] = op.of_group(blockIdx.x, group);
    if (masses[group] != 0) atomicMin(&used.low, group), atomicMax(&used.high, group);
  }
  __syncthreads();
  if (threadIdx.x != 0) return;
  op.thresholds.type.bytes == 8 ? op.narrow<uint64_t>(blockIdx.x, masses, used)
                                : op.narrow<uint32_t>(blockIdx.x, masses, used);
}

}  // namespace
}  // namespace cuda

void NucleusSize::run(CudaStream stream) const { cuda::answer_each(*this, rows.count, stream); }

void WeighBins::run(CudaStream stream) const {
  using namespace cuda;
  constexpr int64_t kLeastPerBlock = 1 << 14;
  if (rows.count == 0) return;
  require(rows.x.element.is_linear(), "the slices must be rows");
  with_width(rows.x.type, [&]<class Bits>(Bits) {
    const size_t bytes = level.cells() * sizeof(uint64_t);
    const int64_t resident = resident_blocks(weigh_bins<Bits>, kThreads, bytes);
    const auto parts = static_cast<int>(
        std::max<int64_t>(std::min(resident / rows.count, rows.length / kLeastPerBlock), 1));
    if (parts > 1) clear(cells, rows.count * bytes, stream);
    launch(weigh_bins<Bits>, {rows.count * parts, kThreads, bytes}, stream, *this,
           SortOrder<Bits>(rows.x.type), parts);
  });
}

void NarrowToBin::run(CudaStream stream) const {
  cuda::launch(cuda::narrow_to_bin, {slices, cuda::kThreads, groups() * sizeof(Mass)}, stream,
               *this);
}

}  // namespace gpuops
