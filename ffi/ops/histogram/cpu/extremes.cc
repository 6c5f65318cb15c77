#include "ops/histogram/extremes.h"

#include <algorithm>
#include <mutex>

#include "runtime/cpu/parallel.h"
#include "slices/cpu/reader.h"

namespace gpuops {
namespace {

constexpr int64_t kElementsPerTask = int64_t{1} << 17;

template <class Key>
void find_extremes(const Extremes& op, const ThreadPool& pool, int64_t slice) {
  Key* results = static_cast<Key*>(op.results) + 2 * slice;
  results[0] = results[1] = 0;
  std::mutex mutex;
  cpu::parallel_for(pool, op.slices.length, kElementsPerTask, [&](int64_t begin, int64_t end) {
    cpu::vectorized([&] {
      const cpu::SliceReader<Key> reader(op.slices, slice);
      alignas(64) Key keys[cpu::kKeyBlock];
      Key least = 0;
      Key greatest = 0;
      for (int64_t first = begin; first < end; first += cpu::kKeyBlock) {
        const int64_t count = reader.read(first, std::min(cpu::kKeyBlock, end - first), keys);
        for (int64_t i = 0; i < count; ++i) op.add(keys[i], true, least, greatest);
      }
      const std::scoped_lock lock(mutex);
      results[0] = std::max(results[0], least);
      results[1] = std::max(results[1], greatest);
    });
  });
}

}  // namespace

void Extremes::run(const ThreadPool& pool) const {
  with_key_type(slices.codec.type(), [&]<class Key>(Key) {
    cpu::parallel_for(pool, slices.count, kElementsPerTask / (slices.length + 1),
                      [&](int64_t begin, int64_t end) {
                        for (int64_t slice = begin; slice < end; ++slice)
                          find_extremes<Key>(*this, pool, slice);
                      });
  });
}

}  // namespace gpuops
