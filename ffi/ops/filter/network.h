// Selection networks for a column of outputs, whose windows share most of their sorting.
//
// Each row of a window is sorted once. The rows that all the outputs share are merged, and keys
// that can no longer have the rank are dropped. Then the outputs are halved, each half merges in
// the further rows that it shares, and so on (Adams 2021, "Fast median filters using separable
// sorting networks"). The CPU builds a network when it runs, and nvcc when it compiles.
#pragma once

#include <algorithm>
#include <cstdint>
#include <stdexcept>

namespace gpuops {

struct NetworkStep {
  // A load reads row `a` and column `b`, counted from the first window's corner. A store writes
  // slot `a` to output `b`. The others compare two slots.
  enum class Kind : uint8_t { kLoad, kMin, kMax, kStore };

  Kind kind = Kind::kLoad;
  int16_t slot = 0;
  int16_t a = 0;
  int16_t b = 0;
};

class SelectionNetwork {
 public:
  static constexpr int kLargestArea = 128;
  static constexpr int kMostOutputs = 8;

  constexpr SelectionNetwork(int height, int width, int rank, int outputs)
      : height_(height), width_(width) {
    select(0, outputs, {}, {}, rank);
    find_last_uses();
    assign_slots();
  }

  constexpr int size() const { return size_; }
  constexpr int slots() const { return slots_; }
  constexpr NetworkStep operator[](int index) const { return steps_[index]; }

 private:
  using Kind = NetworkStep::Kind;
  static constexpr int kCapacity = 1 << 14;

  // Keys in rising order, each named by the step that makes it.
  struct Run {
    int size = 0;
    int16_t keys[kLargestArea] = {};

    constexpr void add(int key) { keys[size++] = static_cast<int16_t>(key); }
  };

  // Every `step`-th key of a run.
  struct Part {
    const Run& run;
    int first = 0;
    int step = 1;

    constexpr int size() const { return (run.size - first + step - 1) / step; }
    constexpr int operator[](int index) const { return run.keys[first + index * step]; }
    constexpr Part alternate(int parity) const { return {run, first + parity * step, 2 * step}; }
  };

  struct Rows {
    int first = 0;
    int end = 0;
  };

  constexpr int add(Kind kind, int a, int b) {
    if (size_ == kCapacity) throw std::length_error("the window is too large for a network");
    steps_[size_] = {kind, 0, static_cast<int16_t>(a), static_cast<int16_t>(b)};
    return size_++;
  }

  // Batcher's odd-even merge, for any two lengths.
  constexpr Run merge(Part a, Part b) {
    Run merged;
    const auto add_in_order = [&](int x, int y) {
      merged.add(add(Kind::kMin, x, y));
      merged.add(add(Kind::kMax, x, y));
    };
    if (a.size() == 0 || b.size() == 0) {
      const Part all = a.size() == 0 ? b : a;
      for (int i = 0; i < all.size(); ++i) merged.add(all[i]);
    } else if (a.size() == 1 && b.size() == 1) {
      add_in_order(a[0], b[0]);
    } else {
      const Run evens = merge(a.alternate(0), b.alternate(0));
      const Run odds = merge(a.alternate(1), b.alternate(1));
      const int pairs = std::min(odds.size, evens.size - 1);
      merged.add(evens.keys[0]);
      for (int i = 0; i < pairs; ++i) add_in_order(odds.keys[i], evens.keys[i + 1]);
      if (odds.size > pairs) merged.add(odds.keys[pairs]);
      if (evens.size > pairs + 1) merged.add(evens.keys[pairs + 1]);
    }
    return merged;
  }

  constexpr Run sorted_columns(int row, int first, int end) {
    if (end - first == 1) return {1, {static_cast<int16_t>(add(Kind::kLoad, row, first))}};
    const Run left = sorted_columns(row, first, (first + end) / 2);
    const Run right = sorted_columns(row, (first + end) / 2, end);
    return merge({left}, {right});
  }

  constexpr Run sorted_rows(Rows rows) {
    if (rows.end <= rows.first) return {};
    if (rows.end - rows.first == 1) {
      Run& row = rows_[rows.first];
      if (row.size == 0) row = sorted_columns(rows.first, 0, width_);
      return row;
    }
    const int middle = (rows.first + rows.end) / 2;
    const Run upper = sorted_rows({rows.first, middle});
    const Run lower = sorted_rows({middle, rows.end});
    return merge({upper}, {lower});
  }

  // `candidates` are what is left of the rows `seen`, and `rank` counts from the first of them.
  constexpr void select(int first, int count, const Run& candidates, Rows seen, int rank) {
    const Rows shared{first + count - 1, std::max(first + height_, first + count - 1)};
    const Run added = sorted_rows(seen.end == seen.first      ? shared
                                  : shared.first < seen.first ? Rows{shared.first, seen.first}
                                                              : Rows{seen.end, shared.end});
    const Run merged = merge({candidates}, {added});
    if (count == 1) {
      add(Kind::kStore, merged.keys[rank], first);
      return;
    }
    const int unseen = (height_ - (shared.end - shared.first)) * width_;
    const int too_low = std::max(rank - unseen, 0);
    Run kept;
    for (int i = too_low; i <= rank && i < merged.size; ++i) kept.add(merged.keys[i]);
    select(first, count / 2, kept, shared, rank - too_low);
    select(first + count / 2, count - count / 2, kept, shared, rank - too_low);
  }

  static constexpr int input_count(NetworkStep step) {
    return step.kind == Kind::kLoad ? 0 : step.kind == Kind::kStore ? 1 : 2;
  }

  constexpr void find_last_uses() {
    for (int i = size_ - 1; i >= 0; --i) {
      const NetworkStep step = steps_[i];
      if (step.kind == Kind::kStore) last_use_[i] = static_cast<int16_t>(i);
      for (int j = 0; last_use_[i] != 0 && j < input_count(step); ++j) {
        int16_t& last = last_use_[j == 0 ? step.a : step.b];
        if (last == 0) last = static_cast<int16_t>(i);
      }
    }
  }

  // Drops the steps that nothing uses. A slot is reused once its key is dead, but never by the step
  // that reads it last.
  constexpr void assign_slots() {
    int16_t slot_of[kCapacity] = {};
    int16_t free[kCapacity] = {};
    int free_count = 0;
    int kept = 0;
    for (int i = 0; i < size_; ++i) {
      if (last_use_[i] == 0) continue;
      NetworkStep step = steps_[i];
      if (step.kind != Kind::kStore) {
        step.slot = slot_of[i] = free_count > 0 ? free[--free_count] : slots_++;
      }
      for (int j = 0; j < input_count(step); ++j) {
        int16_t& key = j == 0 ? step.a : step.b;
        if (last_use_[key] == i) free[free_count++] = slot_of[key];
        key = slot_of[key];
      }
      steps_[kept++] = step;
    }
    size_ = kept;
  }

  int height_;
  int width_;
  int size_ = 0;
  int16_t slots_ = 0;
  NetworkStep steps_[kCapacity] = {};
  // The last step that reads each one's key, or 0 if none does.
  int16_t last_use_[kCapacity] = {};
  Run rows_[kLargestArea + kMostOutputs] = {};
};

}  // namespace gpuops
