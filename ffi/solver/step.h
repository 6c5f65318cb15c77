// A statistic of slices that are split between devices is an XLA loop. Each *step* takes the sum of
// all devices' last findings, advances the Solver, and runs the pass that it asks for.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "solver/budget.h"
#include "solver/pass.h"
#include "solver/solver.h"

namespace gpuops {

// The findings of a slice travel as 64-bit integers: first the Counts, and then a slot for each
// device's sums or gathered keys, which the others leave zero. So one all-reduce carries them all,
// and adds no floats in an order of its own.
class Step {
 public:
  // More than the Counts of any pass that has sums.
  static constexpr int kFirstSum = 64;
  // What a Solver needs at most, apart from its arrays.
  static constexpr int kSolverBytes = 1792;

  // For each slice: the words of its findings, the bytes of its Solver, and how many ranks that can
  // look for at once.
  static std::vector<int> sizes(int bin_bits, int devices) {
    const int words = words_for(bin_bits, devices);
    const Budget most = Budget::within(Budget::kMostTargets, bin_bits,
                                       std::min(int{Budget::kLargestTable}, words / 2));
    return {words, kSolverBytes + Selection::array_bytes(most), most.targets};
  }

  Step() = default;

  Step(const Call& call, int64_t slices)
      : devices_(static_cast<int>(call.parameters().integer("devices"))),
        words_(static_cast<int>(call.result("findings").core_size())),
        bin_bits_(static_cast<int>(call.parameters().integer("bin_bits"))),
        device_(static_cast<const int64_t*>(call.operand("device").data)),
        findings_(static_cast<uint64_t*>(call.result("findings").data)),
        busy_(static_cast<uint8_t*>(call.result("busy").data)) {
    for (const Buffer& totals : call.operands("totals")) {
      require(totals.size() == slices * words_ && totals.type.bytes == 8, "the totals do not fit");
      totals_ = static_cast<const uint64_t*>(totals.data);
    }
    require(devices_ > 0 && bin_bits_ >= Counts::kFewestBinBits && bin_bits_ <= 12 &&
                words_ == words_for(bin_bits_, devices_) &&
                call.result("findings").size() == slices * words_ &&
                call.result("findings").type.bytes == 8 && call.result("busy").size() == slices &&
                call.operand("device").type.bytes == 8,
            "the findings do not fit the slices");
  }

  GPUOPS_HOST_DEVICE bool exists() const { return devices_ > 0; }
  // Whether an earlier step has saved the Solvers.
  GPUOPS_HOST_DEVICE bool resumes() const { return totals_ != nullptr; }
  int devices() const { return std::max(devices_, 1); }

  Budget budget(int64_t ranks) const {
    const int table = std::min({int{Budget::kLargestTable}, words_ / 2, key_slot() - 1});
    return Budget::within(ranks, bin_bits_, std::max(table, 0));
  }

  // The Solvers lie at the start of the workspace, which each step passes on to the next.
  void take_solvers(Workspace& workspace, int64_t slices, int bytes_each) {
    solver_units_ = bytes_each / int{sizeof(Unit)};
    solvers_ = workspace.take<Unit>(slices * solver_units_);
  }

  template <class Team>
  GPUOPS_KERNEL void restore(const Team& team, int64_t slice, void* solver) const {
    team.each(solver_units_,
              [&](int i) { static_cast<Unit*>(solver)[i] = solvers_[slice * solver_units_ + i]; });
  }

  // What all devices have found.
  template <class Team>
  GPUOPS_KERNEL Findings receive(const Team& team, int64_t slice, const Pass& pass,
                                 uint64_t* table) const {
    const uint64_t* words = totals_ + slice * words_;
    Findings findings{{words, true}, {}};
    GPUOPS_ROLLED
    for (int device = 0; pass.has_sums() && device < devices_; ++device) {
      const uint64_t* own = words + kFirstSum + ptrdiff_t{2} * device;
      findings.sums =
          findings.sums + Sums{std::bit_cast<double>(own[0]), std::bit_cast<double>(own[1])};
    }
    GPUOPS_ROLLED
    for (int device = 0; pass.kind == Pass::Kind::kGather && device < devices_; ++device) {
      const uint64_t* own = words + Counts::kFirst + ptrdiff_t{device} * key_slot();
      team.each(static_cast<int>(own[0]), [&](int i) { table[i] = own[i + 1]; });
      table += own[0];
    }
    return findings;
  }

  // Writes this device's findings, and saves the Solver. A pass of kNone means that it is done.
  template <class Team>
  GPUOPS_KERNEL void send(const Team& team, int64_t slice, const Pass& pass,
                          const Findings& findings, const uint64_t* table,
                          const void* solver) const {
    const bool is_busy = pass.kind != Pass::Kind::kNone;
    const auto device = static_cast<int>(*device_);
    team.each(words_, [&](int i) {
      const int of_sums = i - kFirstSum - 2 * device;
      const int of_keys = i - Counts::kFirst - device * key_slot();
      uint64_t word = is_busy && i < pass.counts ? findings.counts[i] : 0;
      if (pass.has_sums() && (of_sums == 0 || of_sums == 1)) {
        word = std::bit_cast<uint64_t>(of_sums == 0 ? findings.sums.sum : findings.sums.squares);
      }
      if (pass.kind == Pass::Kind::kGather && of_keys >= 0) {
        const int64_t gathered = findings.counts[Counts::kGathered];
        if (of_keys <= gathered) word = of_keys == 0 ? gathered : table[of_keys - 1];
      }
      findings_[slice * words_ + i] = word;
      if (i == 0) busy_[slice] = is_busy;
    });
    team.each(solver_units_, [&](int i) {
      solvers_[slice * solver_units_ + i] = static_cast<const Unit*>(solver)[i];
    });
  }

 private:
  struct alignas(16) Unit {
    std::byte bytes[16];
  };

  static int words_for(int bin_bits, int devices) {
    return std::max(Counts::kFirst + (1 << bin_bits), kFirstSum + 2 * devices);
  }

  GPUOPS_HOST_DEVICE int key_slot() const { return (words_ - Counts::kFirst) / devices_; }

  int devices_ = 0;
  int words_ = 0;
  int bin_bits_ = 0;
  int solver_units_ = 0;
  const int64_t* device_ = nullptr;
  const uint64_t* totals_ = nullptr;
  uint64_t* findings_ = nullptr;
  uint8_t* busy_ = nullptr;
  Unit* solvers_ = nullptr;
};

// Solves one slice, or takes one step if `step` exists. An Executor has:
//   team()
//   run_pass()   returns what all that share the slice on this device have found
//   settle()     waits until all of those have restored the Solver
template <class Solver, class Executor, class Parameters>
GPUOPS_KERNEL void solve(Solver& solver, Executor& executor, const Task<Parameters>& task,
                         const Step& step) {
  const auto team = executor.team();
  const Pass& pass = solver.search().pass;
  const Selection& selection = solver.search().selection;
  Findings findings{};
  if (step.resumes()) {
    step.restore(team, task.slice, &solver);
    findings = step.receive(team, task.slice, pass, selection.table());
  } else {
    once(team, [&] { solver.reset(task.budget); });
  }
  bool is_busy = !step.resumes() || pass.kind != Pass::Kind::kNone;
  GPUOPS_ROLLED
  while (is_busy) {
    is_busy = advance(solver, team, task, findings);
    if (is_busy) findings = executor.template run_pass<Parameters::kMayClip>();
    if (step.exists()) break;
  }
  if (!step.exists()) return;
  if (!is_busy) executor.settle();
  if (task.answers) step.send(team, task.slice, pass, findings, selection.table(), &solver);
}

}  // namespace gpuops
