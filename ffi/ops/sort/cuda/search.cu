// A block keeps the top levels of the search in shared memory. They lie as in a heap, where those
// of one level are in different banks.
#include "ops/sort/search.h"
#include "runtime/cuda/answer_each.cuh"
#include "runtime/cuda/device.h"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kSearchThreads = 512;
constexpr int kTreeBytes = 1 << 15;
constexpr int kQueries = 4;
constexpr int kRound = kSearchThreads * kQueries;

template <class Bits>
__global__ void __launch_bounds__(kSearchThreads, 3)
    search(const __grid_constant__ Search op, const __grid_constant__ SortOrder<Bits> order,
           int levels, int parts) {
  Bits* tree = dynamic_shared<Bits>();
  const int64_t slice = blockIdx.x / parts;
  const Bits* table = op.tables.elements<Bits>() + op.tables.indexer.offset(slice);
  const int below = op.levels() - levels;
#pragma unroll 4
  for (int node = threadIdx.x + 1; node < 1 << levels; node += kSearchThreads) {
    const int level = 31 - __clz(node);
    const int64_t end = (2 * int64_t{node - (1 << level)} + 1) << (op.levels() - 1 - level);
    tree[node] = order.key(table[min(end, op.length) - 1]);
  }
  __syncthreads();
  const int64_t end = op.per_slice.value();
#pragma unroll 1
  for (int64_t first = blockIdx.x % parts * kRound + threadIdx.x; first < end;
       first += parts * kRound) {
    Search::Descent<Bits, kQueries> descent(op, order, slice, first, kSearchThreads, end);
    int nodes[kQueries];
#pragma unroll
    for (int& node : nodes) node = 1;
#pragma unroll 2
    for (int level = 0; level < levels; ++level) {
#pragma unroll
      for (int i = 0; i < kQueries; ++i)
        nodes[i] += nodes[i] + (tree[nodes[i]] <= descent.limits[i]);
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i)
      descent.places[i] = int64_t{nodes[i] - (1 << levels)} << below;
    descent.finish(op, order, slice, int64_t{1} << below, first, kSearchThreads, end);
  }
}

}  // namespace
}  // namespace cuda

void Search::run(CudaStream stream) const {
  using namespace cuda;
  if (size == 0 || per_slice.value() < kRound / 2) return answer_each(*this, size, stream);
  with_width(tables.type, [&]<class Bits>(Bits) {
    const int64_t resident = resident_blocks(search<Bits>, kSearchThreads, kTreeBytes);
    const auto parts = static_cast<int>(
        std::min(ceil_div(2 * resident, slices), ceil_div<int64_t>(per_slice.value(), kRound)));
    // A larger tree than the block has queries would not repay reading it.
    const int64_t nodes = std::min<int64_t>(kTreeBytes / sizeof(Bits), per_slice.value() / parts);
    const int held = std::min(levels(), bit_width(nodes) - 1);
    launch(search<Bits>, {slices * parts, kSearchThreads, sizeof(Bits) << held}, stream, *this,
           SortOrder<Bits>(tables.type), held, parts);
  });
}

void RoundQueries::run(CudaStream stream) const { cuda::answer_each(*this, size, stream); }

}  // namespace gpuops
