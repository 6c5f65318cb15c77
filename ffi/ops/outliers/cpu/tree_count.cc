#include "ops/outliers/tree_count.h"

#include <cstring>

#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

template <class Bits>
uint32_t count_chunk(const TreeQuery& query, const Leaf& leaf, int64_t batch_index, int64_t chunk) {
  const Bits* elements = nullptr;
  const int length = query.locate(leaf, batch_index, chunk, elements);
  const Interval<Bits> inside = query.interval<Bits>(leaf, batch_index);
  const OutsideTest<Bits> outside(leaf.type, query.flag_nan);
  uint32_t count = 0;
  cpu::vectorized([&] {
    uint32_t sum = 0;
    for (int i = 0; i < length; ++i) sum += outside(elements[i], inside.low, inside.high);
    count = sum;
  });
  return count;
}

}  // namespace

void TreeCount::run(const ThreadPool& pool) const {
  if (batch_size == 0) return;
  std::memset(query.counts.data, 0, query.counts.bytes(batch_size * query.leaf_count));
  const auto count_chunks = [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t batch_index = task / chunk_count;
      const int64_t chunk = task % chunk_count;
      const int64_t index = leaf_of_chunk(leaves.data(), query.leaf_count, chunk);
      with_width(leaves[index].type, [&]<class Bits>(Bits) {
        query.counts.add(batch_index * query.leaf_count + index,
                         count_chunk<Bits>(query, leaves[index], batch_index, chunk));
      });
    }
  };
  cpu::parallel_for(pool, batch_size * chunk_count, cpu::kTaskBytes / kChunkBytes, count_chunks);
}

}  // namespace gpuops
