#include "ops/order/statistic.h"

#include <algorithm>
#include <vector>

#include "ops/order/clip_solver.h"
#include "ops/order/cpu/short.h"
#include "ops/order/cpu/tree_reader.h"
#include "ops/order/look_up.h"
#include "ops/order/quantile_solver.h"
#include "ops/order/tree_quantile.h"
#include "runtime/cpu/answer_each.h"
#include "solver/cpu/executor.h"

namespace gpuops {
namespace {

constexpr int64_t kElementsPerTask = int64_t{1} << 14;
// A shorter pass takes less time than the search of a sample.
constexpr int64_t kShortestSampled = int64_t{1} << 16;
// So many interleaved slices may share a cache line.
constexpr int64_t kNeighbors = 64;

template <class Key, class Parameters, class Data>
void solve_long(Statistic<Parameters, Data> op, const ThreadPool& pool, int64_t grain) {
  using Own = Solver<Parameters, true>;
  static_assert(sizeof(Own) <= Step::kSolverBytes);
  const Data& slices = op.slices;
  const int64_t ranks = op.parameters.ranks();
  // Sorting a larger share of the keys would take longer than another pass.
  const auto table = static_cast<int>(std::min<int64_t>(slices.length / 32, Budget::kLargestTable));
  Budget budget = op.step.exists()
                      ? op.step.budget(ranks)
                      : Budget::within(ranks, Budget::bin_bits_for(ranks, slices.length), table);
  const int bytes = solver_bytes<Own>(budget);
  if (op.step.exists()) op.step.take_solvers(op.workspace, slices.count, bytes);
  const int64_t share = op.workspace.template capacity_for<int64_t>() / slices.count;
  int64_t* memory = op.workspace.template take<int64_t>(share * slices.count);
  const int64_t words =
      std::max<int64_t>(share - 2 * cpu::Executor<Key, Data>::parts(slices.length), 0);
  op.plan_candidates(budget, words * static_cast<int64_t>(sizeof(int64_t) / sizeof(Key)), 1,
                     slices.length * op.step.devices() >= kShortestSampled);

  cpu::parallel_for(pool, slices.count, grain, [&](int64_t begin, int64_t end) {
    std::vector<Own> room(ceil_div<size_t>(bytes, sizeof(Own)));
    Own& solver = room[0];
    cpu::Executor<Key, Data> executor(pool, slices, budget, solver.search(), !op.step.exists());
    for (int64_t slice = begin; slice < end; ++slice) {
      executor.take(slice, {memory + slice * share, static_cast<size_t>(share)});
      solve(solver, executor, Task<Parameters>{op.parameters, budget, slice, true}, op.step);
    }
  });
}

}  // namespace

template <class Parameters, class Data>
void Statistic<Parameters, Data>::run(const ThreadPool& pool) const {
  if (!has_work()) return;
  int64_t grain = ceil_div(kElementsPerTask, slices.length + 1);
  // Slices that share cache lines go to one thread, if that leaves enough for the others.
  if (slices.are_interleaved() && slices.count >= kNeighbors * pool.thread_count) {
    grain = round_up(grain, kNeighbors);
  }
  with_key_type(slices.codec.type(), [&]<class Key>(Key) {
    if (slices.length > cpu::kLongestSorted || step.exists())
      return solve_long<Key>(*this, pool, grain);
    cpu::solve_short<Key>(*this, pool);
  });
}

template void Statistic<QuantileParameters>::run(const ThreadPool&) const;
template void Statistic<ClipParameters>::run(const ThreadPool&) const;

void TreeQuantile::run(const ThreadPool& pool) const {
  if (!statistic.has_work()) return;
  const int64_t grain = ceil_div(kElementsPerTask, statistic.slices.length + 1);
  with_key_type(statistic.slices.codec.type(),
                [&]<class Key>(Key) { solve_long<Key>(statistic, pool, grain); });
}

void QuantileRanks::run(const ThreadPool& pool) const { cpu::answer_each(*this, quantiles_, pool); }
void LookUp::run(const ThreadPool& pool) const { cpu::answer_each(*this, quantiles_, pool); }

}  // namespace gpuops
