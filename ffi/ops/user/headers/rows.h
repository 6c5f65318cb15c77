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
  gpuops_team.reduce<gpuops::user::Op>(n, GPUOPS_FOR_INDEX(i) { return +(__VA_ARGS__); })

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

template <class Threads, int kLanes, int kSteps>
struct Team;

// A CPU thread keeps enough sums apart to vectorize, and to stay accurate over a long row.
#ifdef __CUDACC__
using Alone = Team<OneThread, 1, 1>;
#else
using Alone = Team<OneThread, 16, 64>;
#endif

// In a tile, each thread takes kSteps packs of kLanes.
template <class Group, int kLanes, int kSteps>
struct Team {
  using Threads = Group;
  static constexpr int kTile = Threads::kCount * kLanes * kSteps;

  template <class Statements>
  GPUOPS_KERNEL void each(int64_t n, Statements statements) const {
    Threads::wait();
    for (int64_t first = 0; first < n; first += kTile) {
      visit_tile(first, n, [&](int64_t i, int) { statements(i, Alone()); });
    }
    Threads::wait();
  }

  template <class Op, class Term>
  GPUOPS_KERNEL auto reduce(int64_t n, Term term) const {
    using V = decltype(term(0, Alone()));
    V total = Op::template identity<V>();
    for (int64_t first = 0; first < n; first += kTile) {
      V lanes[kLanes];
      for (V& lane : lanes) lane = Op::template identity<V>();
      visit_tile(first, n, [&](int64_t i, int lane) {
        lanes[lane] = Op::combine(lanes[lane], term(i, Alone()));
      });
      for (int lane = 1; lane < kLanes && lane < n; ++lane) lanes[0] = Op::combine(lanes[0], lanes[lane]);
      total = Op::combine(total, lanes[0]);
    }
    return Threads::template across<Op>(total);
  }

 private:
  // With `n` a constant, this is straight code, in which a pack's loads and stores become one each.
  template <class Visit>
  GPUOPS_KERNEL static void visit_tile(int64_t first, int64_t n, Visit visit) {
    GPUOPS_UNROLLED
    for (int step = 0; step < kSteps; ++step) {
      const int64_t pack = first + (step * Threads::kCount + Threads::own()) * kLanes;
      if (pack >= n) break;
      if (n % kLanes == 0 || pack + kLanes <= n) {
        GPUOPS_UNROLLED
        for (int lane = 0; lane < kLanes; ++lane) visit(pack + lane, lane);
      } else {
        GPUOPS_UNROLLED
        for (int lane = 0; lane < kLanes - 1; ++lane) {
          if (pack + lane < n) visit(pack + lane, lane);
        }
      }
    }
  }
};

}  // namespace gpuops::user
