#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <numeric>
#include <span>
#include <vector>

#include "ops/order/cpu/block_pass.h"
#include "ops/order/cpu/reader.h"
#include "ops/order/solver.h"
#include "runtime/cpu/parallel.h"

namespace gpuops::cpu {

// The Solver's executor on the CPU. One thread keeps the state, and the pool's threads share each
// pass if the slice has several parts.
template <class Key>
class Executor {
 public:
  using State = SelectState<8>;

  Executor(const ThreadPool& pool, const Slices& slices, int64_t tasks_per_slice)
      : pool_(pool),
        slices_(slices),
        sample_sizes_(slices.length, std::min<int64_t>(tasks_per_slice, State::kMostBrackets)),
        parts_(slices.length, Parts::kMost),
        bin_bits_(slices.length > kLongestStaged ? 11 : 8),
        staged_(slices.length <= kLongestStaged ? slices.length : 0),
        stores_(parts_.count() * State::kMostBrackets) {}

  // Turns to a slice. Its stores take up `candidates`.
  void take(int64_t slice, std::span<Key> candidates) {
    slice_ = slice;
    candidates_ = candidates;
    const int64_t size = sample_sizes_.within(static_cast<int64_t>(candidates.size()));
    sample_size_ = size - size % parts_.count();
    vectorized([&] { reader().read(0, static_cast<int64_t>(staged_.size()), staged_.data()); });
  }

  State& state() { return state_; }
  bool answers() const { return true; }
  int windows() const { return kWindows; }
  int64_t sample_size() const { return sample_size_; }

  template <class Body>
  void each(int count, Body body) {
    for (int i = 0; i < count; ++i) body(i);
  }

  void draw_sample() {
    const int64_t share = sample_size_ / parts_.count();
    const int64_t stretch = slices_.length / sample_size_;
    const SliceReader<Key> slice = reader();
    for_each_part([&](int64_t part) {
      for (int64_t j = part * share; j < (part + 1) * share; ++j) {
        candidates_[j] = slice.key(sampled_index(j, stretch));
      }
      store(part, 0) = {&candidates_[part * share], share, 0, share};
    });
    state_.below_last_key =
        sample_size_ -
        std::count(&candidates_[0], &candidates_[0] + sample_size_, slices_.codec.last_key());
  }

  void filter(const Ordering& ordering, int count) {
    const BlockPass<Key> pass(slices_.codec, ordering);
    const auto capacity =
        static_cast<int64_t>(candidates_.size()) / parts_.count() / std::max(count, 1);
    int64_t numbers[Parts::kMost] = {};
    for_each_part([&](int64_t part) {
      for (int i = 0; i < count; ++i) {
        store(part, i) = {candidates_.data() + (part * count + i) * capacity, capacity, 0, 0};
      }
      for_each_block(part, Search::kWholeSlice, [&](const Key* keys, int64_t length) {
        numbers[part] += pass.below_last_key(keys, length);
        for (int i = 0; i < count; ++i) {
          const Bracket& bracket = state_.brackets[i];
          pass.add_to_store(keys, length, {bracket.low, bracket.high}, store(part, i));
        }
      });
    });
    state_.below_last_key = std::accumulate(numbers, numbers + parts_.count(), int64_t{0});
    for (int i = 0; i < count; ++i) {
      Bracket& bracket = state_.brackets[i];
      bracket.is_stored = true;
      for (int64_t part = 0; part < parts_.count(); ++part) {
        bracket.below += store(part, i).below;
        bracket.inside += store(part, i).inside;
        bracket.is_stored &= store(part, i).inside <= capacity;
      }
    }
  }

  void refine(const Ordering& ordering, Search* searches, int count) {
    total_.reset(count << bin_bits_);
    std::mutex mutex;
    for_each_part([&](int64_t part) {
      if (parts_.count() == 1) return count_part(ordering, searches, count, part, total_);
      Findings own;
      own.reset(count << bin_bits_);
      count_part(ordering, searches, count, part, own);
      const std::scoped_lock lock(mutex);
      total_.add(own);
    });
    for (int i = 0; i < count; ++i) {
      if (searches[i].stage == Search::Stage::kSplit) {
        searches[i].split(total_.sides[i].before, total_.sides[i].after);
      } else if (!searches[i].is_done()) {
        searches[i].narrow(bin_bits_, &total_.bins[i << bin_bits_], true);
      }
    }
  }

  Moments moments(const Ordering& ordering) {
    const BlockPass<Key> pass(slices_.codec, ordering);
    Moments of_part[Parts::kMost];
    for_each_part([&](int64_t part) {
      Moments sums{};
      for_each_block(part, Search::kWholeSlice, [&](const Key* keys, int64_t length) {
        sums = sums + pass.moments(keys, length);
      });
      of_part[part] = sums;
    });
    return std::accumulate(of_part, of_part + parts_.count(), Moments{});
  }

  void write_mask(uint8_t* mask) {
    for_each_part([&](int64_t part) {
      reader().write_mask(parts_.begin(part), parts_.end(part), state_.clipper.kept(), mask);
    });
  }

 private:
  static constexpr int kWindows = 2 * State::kMostBrackets;
  static constexpr int64_t kLongestStaged = int64_t{1} << 16;

  struct Findings {
    std::vector<int64_t> bins;
    Sides sides[kWindows];

    void reset(int bin_count) {
      bins.assign(bin_count, 0);
      std::ranges::fill(sides, Sides{});
    }

    void add(const Findings& other) {
      std::ranges::transform(bins, other.bins, bins.begin(), std::plus<>());
      std::ranges::transform(sides, other.sides, sides, [](Sides a, Sides b) {
        return Sides{std::max(a.before, b.before), std::min(a.after, b.after)};
      });
    }
  };

  SliceReader<Key> reader() const { return {slices_, slice_}; }

  Store<Key>& store(int64_t part, int index) {
    return stores_[part * State::kMostBrackets + index];
  }

  template <class Body>
  void for_each_part(Body body) {
    if (parts_.count() == 1) return body(0);
    parallel_for(pool_, parts_.count(), 1, [&](int64_t part, int64_t) { body(part); });
  }

  template <class Visit>
  void for_each_block(int64_t part, int source, Visit visit) {
    if (source == Search::kWholeSlice && staged_.empty()) {
      return reader().for_each_block(parts_.begin(part), parts_.end(part), visit);
    }
    const bool whole = source == Search::kWholeSlice;
    const Key* keys = whole ? staged_.data() : store(part, source).keys;
    const int64_t count = whole ? slices_.length : store(part, source).inside;
    for (int64_t i = 0; i < count; i += kKeyBlock) visit(keys + i, std::min(kKeyBlock, count - i));
  }

  // Reads each source once, for all the searches that use it.
  void count_part(const Ordering& ordering, const Search* searches, int count, int64_t part,
                  Findings& findings) {
    const BlockPass<Key> pass(slices_.codec, ordering);
    for (int source = Search::kWholeSlice; source < State::kMostBrackets; ++source) {
      const auto reads = [source](const Search& s) { return !s.is_done() && s.store == source; };
      if (std::none_of(searches, searches + count, reads)) continue;
      for_each_block(part, source, [&](const Key* keys, int64_t length) {
        for (int i = 0; i < count; ++i) {
          if (!reads(searches[i])) continue;
          if (searches[i].stage == Search::Stage::kSplit) {
            pass.add_to_sides(keys, length, searches[i], findings.sides[i]);
          } else {
            pass.add_to_bins(keys, length, searches[i], bin_bits_, &findings.bins[i << bin_bits_]);
          }
        }
      });
    }
  }

  const ThreadPool& pool_;
  const Slices& slices_;
  SampleSize sample_sizes_;
  Parts parts_;
  int bin_bits_;
  std::vector<Key> staged_;
  std::vector<Store<Key>> stores_;
  Findings total_;
  State state_{};
  int64_t slice_ = 0;
  std::span<Key> candidates_;
  int64_t sample_size_ = 0;
};

}  // namespace gpuops::cpu
