// Finds the statistics of a slice that is too long to sort, by passes over it.
//
// A Solver is a state machine that asks for one pass at a time. Whoever shares the slice, be they
// threads, blocks or devices, adds up their findings, and so all take the same steps.
#pragma once

#include <cstdint>

#include "solver/budget.h"
#include "solver/pass.h"
#include "solver/selection.h"
#include "solver/team.h"

namespace gpuops {

template <class Parameters>
struct Task {
  const Parameters& parameters;
  const Budget& budget;
  int64_t slice;
  // Whether this copy of the Solver is the one to write results.
  bool answers;
};

// Each statistic has its own, with:
//   reset(budget)                      for one thread
//   search()                           its last member, whose `pass` is the one it asks for
//   aim(team, task, findings, total)   sets the targets of a search, after its first histogram
//   proceed(team, task, findings)      after any other pass, after a search, and at the start
template <class Parameters, bool kHasCandidates>
class Solver;

// With the arrays that follow it.
template <class Solver>
GPUOPS_HOST_DEVICE int solver_bytes(const Budget& budget) {
  return int{sizeof(Solver)} + Selection::array_bytes(budget);
}

// Takes the findings of the last pass, if there was one, and returns whether it needs another.
template <class Solver, class Team, class Parameters>
GPUOPS_KERNEL bool advance(Solver& solver, const Team& team, const Task<Parameters>& task,
                           const Findings& findings) {
  auto& search = solver.search();
  const KeyCodec& codec = task.parameters.codec;
  bool is_searching = search.pass.uses_windows();
  if (is_searching) {
    search.take(team, codec, task.budget, findings.counts,
                [&](int64_t total) { solver.aim(team, task, findings, total); });
    is_searching = search.pass.uses_windows();
  }
  if (!is_searching) solver.proceed(team, task, findings);
  if (search.pass.uses_windows()) {
    search.selection.build_tree(team, search.pass.ordering.by_deviation ? 8 : codec.type().bytes);
  }
  return search.pass.kind != Pass::Kind::kNone;
}

}  // namespace gpuops
