#include <cstring>
#include <mutex>
#include <vector>

#include "ops/order/advance.h"
#include "ops/order/clip_mask.h"
#include "ops/order/cpu/block_pass.h"
#include "ops/order/cpu/reader.h"
#include "ops/order/histogram.h"
#include "runtime/cpu/parallel.h"

namespace gpuops {
namespace {

constexpr int64_t kStatesPerTask = 64;

// Calls `body(slice, index, part)` for each part of each slice, once for each of its states.
template <class Body>
void for_each_part(const ThreadPool& pool, const DistributedPass& op, const cpu::Parts& parts,
                   Body body) {
  const int64_t count = op.slices.count * parts.count() * op.tasks_per_slice;
  cpu::parallel_for(pool, count, 1, [&](int64_t task, int64_t) {
    const int64_t piece = task / op.tasks_per_slice;
    body(piece / parts.count(), task % op.tasks_per_slice, piece % parts.count());
  });
}

template <class Key>
void count_all(const Histogram& op, const ThreadPool& pool) {
  const cpu::Parts parts(op.slices.length, op.shape.most_parts());
  std::mutex mutex;
  for_each_part(pool, op, parts, [&](int64_t slice, int64_t index, int64_t part) {
    const DistributedState& state = op.state(slice, index);
    if (state.is_done()) return;
    const cpu::BlockPass<Key> pass(op.slices.codec, state.ordering());
    const auto for_each_block = [&](auto visit) {
      cpu::SliceReader<Key>(op.slices, slice, &op.padding)
          .for_each_block(parts.begin(part), parts.end(part), visit);
    };
    double* histogram = op.histogram(slice, index);
    if (state.wants_moments()) {
      Moments sums{};
      for_each_block([&](const Key* keys, int64_t n) { sums = sums + pass.moments(keys, n); });
      std::memcpy(histogram + part * Moments::kWords, &sums, sizeof(sums));
      return;
    }
    std::vector<int64_t> counts(op.shape.words());
    for_each_block([&](const Key* keys, int64_t n) {
      counts[op.shape.count_word()] += pass.below_last_key(keys, n);
      for (int64_t i = 0; i < state.histograms(); ++i) {
        pass.add_to_bins(keys, n, state.search(i), op.shape.bin_bits, &counts[i * op.shape.bins()]);
      }
    });
    const std::scoped_lock lock(mutex);
    for (int word = 0; word < op.shape.words(); ++word) histogram[word] += counts[word];
  });
}

}  // namespace

void Histogram::run(const ThreadPool& pool) const {
  std::memset(histograms, 0, words() * sizeof(double));
  with_key_type(slices.codec.type(), [&]<class Key>(Key) { count_all<Key>(*this, pool); });
}

void ClipMask::run(const ThreadPool& pool) const {
  const cpu::Parts parts(slices.length, cpu::Parts::kMost);
  with_key_type(slices.codec.type(), [&]<class Key>(Key) {
    for_each_part(pool, *this, parts, [&](int64_t slice, int64_t, int64_t part) {
      cpu::SliceReader<Key>(slices, slice)
          .write_mask(parts.begin(part), parts.end(part), kept(slice), mask);
    });
  });
}

template <class Parameters>
void Advance<Parameters>::run(const ThreadPool& pool) const {
  cpu::parallel_for(pool, tasks, kStatesPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) advance(task);
  });
}

template void Advance<QuantileParameters>::run(const ThreadPool&) const;
template void Advance<ClipParameters>::run(const ThreadPool&) const;

}  // namespace gpuops
