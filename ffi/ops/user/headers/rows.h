// The loops of a `rowwise` body. A team of threads runs the body for one row, and shares them out.
//
// A loop gets copies of the body's variables, and only row_for may write to an array. So outside
// of the loops all threads agree, and the body means the same for a team of any size.
#pragma once

#include <cstdint>

#include "numeric/portable.h"
#include "ops/user/headers/combine.h"

// Inside a loop, one thread runs any further ones.
#define GPUOPS_FOR_INDEX(i) [=](const int64_t i, const gpuops::user::Alone gpuops_team)
#define GPUOPS_ACROSS(Op, i, n, ...) \
  gpuops_team.template reduce<gpuops::user::Op>(n, GPUOPS_FOR_INDEX(i) { return +(__VA_ARGS__); })

#define row_sum(i, n, ...) GPUOPS_ACROSS(Sum, i, n, __VA_ARGS__)
#define row_min(i, n, ...) GPUOPS_ACROSS(Extreme<false>, i, n, __VA_ARGS__)
#define row_max(i, n, ...) GPUOPS_ACROSS(Extreme<true>, i, n, __VA_ARGS__)
#define row_for(i, n, ...) \
  gpuops_team.each(n, GPUOPS_FOR_INDEX(i) { GPUOPS_WRITABLE_RESULTS __VA_ARGS__; })

namespace gpuops::user {

struct Sum {
  template <class V>
  GPUOPS_KERNEL static V identity() {
    return V(0);
  }
  template <class V>
  GPUOPS_KERNEL static V combine(V a, V b) {
    return a + b;
  }
};

template <bool kIsMaximum>
struct Extreme {
  template <class V>
  GPUOPS_KERNEL static V identity() {
    if constexpr (requires(V v) { v % 2; }) {
      const V lowest = V(-1) < 0 ? V(V(1) << (8 * sizeof(V) - 1)) : V(0);
      return kIsMaximum ? lowest : V(~lowest);
    } else {
      return V(kIsMaximum ? -INFINITY : INFINITY);
    }
  }
  template <class V>
  GPUOPS_KERNEL static V combine(V a, V b) {
    return kIsMaximum ? maximum(a, b) : minimum(a, b);
  }
};

struct OneThread {
  static constexpr int kCount = 1;
  GPUOPS_KERNEL static int own() { return 0; }
  GPUOPS_KERNEL static void wait() {}
  template <class Op, class V>
  GPUOPS_KERNEL static V across(V value) {
    return value;
  }
};

// A loop goes from tile to tile, of which each thread takes kStepCount packs of kLaneCount.
template <class Group, int kLaneCount, int kStepCount>
struct Tiles {
  using Threads = Group;
  static constexpr int kLanes = kLaneCount, kSteps = kStepCount;
  static constexpr int kSize = Threads::kCount * kLanes * kSteps;

  GPUOPS_KERNEL static int64_t pack_at(int64_t tile, int step) {
    return tile + (step * Threads::kCount + Threads::own()) * kLanes;
  }
};

struct Place {
  int64_t index;
  int step;
  int lane;
};

// For arrays that are used where they lie.
struct Unstaged {
  GPUOPS_KERNEL void open(int64_t) const {}
  GPUOPS_KERNEL void move_to(Place) const {}
  GPUOPS_KERNEL void close(int64_t) const {}
};

template <class Tiles, class Staged>
struct Team;

// A CPU thread keeps enough sums apart to vectorize, and to stay accurate over a long row.
#ifdef __CUDACC__
using Alone = Team<Tiles<OneThread, 1, 1>, Unstaged>;
#else
using Alone = Team<Tiles<OneThread, 16, 64>, Unstaged>;
#endif

template <class Tiles, class Staged>
struct Team {
  using Threads = typename Tiles::Threads;
  static constexpr int kLanes = Tiles::kLanes;
  Staged staged;

  template <class Statements>
  GPUOPS_KERNEL void each(int64_t n, Statements statements) const {
    Threads::wait();
    for (int64_t tile = 0; tile < n; tile += Tiles::kSize) {
      visit_tile(tile, n, [&](int64_t i, int) { statements(i, Alone()); });
    }
    Threads::wait();
  }

  template <class Op, class Term>
  GPUOPS_KERNEL auto reduce(int64_t n, Term term) const {
    using V = decltype(term(0, Alone()));
    V total = Op::template identity<V>();
    for (int64_t tile = 0; tile < n; tile += Tiles::kSize) {
      V lanes[kLanes];
      for (V& lane : lanes) lane = Op::template identity<V>();
      visit_tile(tile, n, [&](int64_t i, int lane) {
        lanes[lane] = Op::combine(lanes[lane], term(i, Alone()));
      });
      for (int i = 1; i < kLanes && i < n; ++i) lanes[0] = Op::combine(lanes[0], lanes[i]);
      total = Op::combine(total, lanes[0]);
    }
    return Threads::template across<Op>(total);
  }

 private:
  template <class Visit>
  GPUOPS_KERNEL void visit_tile(int64_t tile, int64_t n, Visit visit) const {
    staged.open(tile);
    GPUOPS_UNROLLED
    for (int step = 0; step < Tiles::kSteps; ++step) {
      const int64_t pack = Tiles::pack_at(tile, step);
      if (pack >= n) break;
      const auto visit_lanes = [&](int count) {
        GPUOPS_UNROLLED
        for (int lane = 0; lane < kLanes; ++lane) {
          staged.move_to({pack + lane, step, lane});
          if (lane < count) visit(pack + lane, lane);
        }
      };
      if (n % kLanes == 0 || pack + kLanes <= n) {
        visit_lanes(kLanes);
      } else {
        visit_lanes(n - pack);
      }
    }
    staged.close(tile);
  }
};

}  // namespace gpuops::user
