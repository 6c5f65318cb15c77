#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/cpu/parallel.h"
#include "slices/cpu/reader.h"
#include "solver/cpu/block_pass.h"
#include "solver/search.h"

namespace gpuops::cpu {

// A team of one thread.
class Alone {
 public:
  static constexpr int kMostChunks = 512;

  explicit Alone(uint64_t* chunk_ends) : chunk_ends_(chunk_ends) {}

  template <class Body>
  void each(int count, Body body) const {
    for (int i = 0; i < count; ++i) body(i);
  }

  static void sort(uint64_t* keys, int count) { std::sort(keys, keys + count); }
  static int chunks(int bins) { return std::clamp(bins / 16, 1, kMostChunks); }

  template <class SizeOf>
  const uint64_t* accumulate(int chunks, bool, SizeOf size_of) const {
    uint64_t total = 0;
    for (int i = 0; i < chunks; ++i) chunk_ends_[i] = total += size_of(i);
    return chunk_ends_;
  }

 private:
  uint64_t* chunk_ends_;
};

// Runs a Solver's passes on the CPU. A slice's blocks go to its *parts* in turn, and the pool's
// threads share those. Their number depends on the length alone, and so do the sums.
template <class Key, class Data>
class Executor {
 public:
  static int64_t parts(int64_t length) { return std::clamp<int64_t>(length >> 18, 1, kMostParts); }

  // `stages` tells whether a copy of the keys would serve more than one pass.
  Executor(const ThreadPool& pool, const Data& slices, const Budget& budget, Search<true>& search,
           bool stages)
      : pool_(pool),
        slices_(slices),
        budget_(budget),
        search_(search),
        parts_(parts(slices.length)),
        stages_(stages && slices.length <= kLongestStaged && !slices.is_weighted()) {}

  // Turns to a slice. `memory` has the size of each part's candidate buffer, and then the buffers.
  void take(int64_t slice, std::span<int64_t> memory) {
    slice_ = slice;
    sizes_ = memory.data();
    const int64_t words = std::max<int64_t>(std::ssize(memory) / parts_ - 1, 0);
    capacity_ = words * static_cast<int64_t>(sizeof(int64_t) / sizeof(Key));
    if (!stages_) return;
    staged_.resize(slices_.length);
    int64_t size = 0;
    vectorized([&] {
      for (int64_t first = 0; first < slices_.length; first += kKeyBlock) {
        size += reader().read(first, block_size(first), staged_.data() + size);
      }
    });
    staged_.resize(size);
  }

  Alone team() { return Alone(chunk_ends_); }
  void settle() const {}

  template <bool>
  Findings run_pass() {
    total_.reset(search_.pass);
    if (parts_ == 1) {
      run_part(0, total_);
    } else {
      run_parts();
    }
    std::ranges::copy(total_.gathered, search_.selection.table());
    total_.counts[Counts::kGathered] = std::ssize(total_.gathered);
    return {{total_.counts.data(), true}, total_.sums};
  }

 private:
  static constexpr int64_t kMostParts = 64;
  static constexpr int64_t kLongestStaged = int64_t{1} << 16;

  SliceReader<Key, Data> reader() const { return {slices_, slice_}; }
  int64_t block_size(int64_t first) const { return std::min(kKeyBlock, slices_.length - first); }

  void run_parts() {
    Sums sums[kMostParts];
    std::mutex mutex;
    parallel_for(pool_, parts_, 1, [&](int64_t part, int64_t) {
      PartFindings own;
      own.reset(search_.pass);
      run_part(part, own);
      sums[part] = own.sums;
      const std::scoped_lock lock(mutex);
      std::ranges::transform(total_.counts, own.counts, total_.counts.begin(), std::plus<>());
      total_.gathered.insert(total_.gathered.end(), own.gathered.begin(), own.gathered.end());
    });
    for (int64_t part = 0; part < parts_; ++part) total_.sums = total_.sums + sums[part];
  }

  void run_part(int64_t part, PartFindings& findings) const {
    const Pass& pass = search_.pass;
    CandidateBuffer<Key> candidates;
    if (capacity_ > 0) {
      candidates = {reinterpret_cast<Key*>(sizes_ + parts_) + part * capacity_, capacity_, 0};
      if (pass.source == Pass::Source::kCandidates) candidates.size = sizes_[part];
    }
    const BlockPass<Key> block{
        slices_.codec, pass,      search_.selection.windows(), search_.candidates.partition,
        findings,      candidates};
    const auto add_all = [&](const Key* keys, int64_t count) {
      for (int64_t i = 0; i < count; i += kKeyBlock) {
        block.add(keys + i, nullptr, std::min(kKeyBlock, count - i));
      }
    };
    if (pass.source == Pass::Source::kNewSample) draw_sample(part, candidates);
    if (pass.source != Pass::Source::kSlice) {
      add_all(candidates.keys, candidates.size);
    } else if (stages_) {
      add_all(staged_.data(), std::ssize(staged_));
    } else {
      add_slice(part, block);
    }
    findings.counts[Counts::kOverflows] += candidates.size > candidates.capacity;
    if (capacity_ > 0 && pass.fills_candidates()) sizes_[part] = candidates.size;
  }

  void draw_sample(int64_t part, CandidateBuffer<Key>& candidates) const {
    const typename Data::One slice(slices_, slice_);
    const int64_t share = std::min(budget_.sample / parts_, capacity_);
    for (int64_t j = part * share; j < (part + 1) * share; ++j) {
      const int64_t index = sampled_index(j, share * parts_, slices_.length);
      if (Key key = 0; slice.read(index, key)) candidates.add(key);
    }
  }

  void add_slice(int64_t part, const BlockPass<Key>& block) const {
    const auto slice = reader();
    alignas(64) Key keys[kKeyBlock];
    alignas(64) double room[kKeyBlock];
    double* weights = slices_.is_weighted() ? room : nullptr;
    for (int64_t first = part * kKeyBlock; first < slices_.length; first += parts_ * kKeyBlock) {
      int64_t count = 0;
      vectorized([&] { count = slice.read(first, block_size(first), keys, weights); });
      block.add(keys, weights, count);
    }
  }

  const ThreadPool& pool_;
  const Data& slices_;
  const Budget& budget_;
  Search<true>& search_;
  int64_t parts_;
  bool stages_;
  int64_t slice_ = 0;
  int64_t* sizes_ = nullptr;
  int64_t capacity_ = 0;
  std::vector<Key> staged_;
  PartFindings total_;
  uint64_t chunk_ends_[Alone::kMostChunks] = {};
};

}  // namespace gpuops::cpu
