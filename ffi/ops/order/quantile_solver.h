#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/order/quantile.h"
#include "solver/search.h"
#include "solver/solver.h"

namespace gpuops {

// Looks for as many quantiles at once as the budget allows. A few are bracketed by a sample first.
template <bool kHasCandidates>
class Solver<QuantileParameters, kHasCandidates> {
 public:
  using Task = gpuops::Task<QuantileParameters>;

  GPUOPS_HOST_DEVICE void reset(const Budget& budget) {
    stage_ = Stage::kStart;
    are_weights_valid_ = true;
    first_ = 0;
    search_.reset(budget);
  }

  GPUOPS_HOST_DEVICE Search<kHasCandidates>& search() { return search_; }
  GPUOPS_HOST_DEVICE static KeyRange kept() { return {}; }

  template <class Team>
  GPUOPS_KERNEL void aim(const Team& team, const Task& task, const Findings& findings,
                         int64_t total) {
    once(team, [&] {
      if (stage_ == Stage::kSample) search_.tolerance = sample_tolerance(total);
      if (!task.parameters.has_weights) census_ = {findings.counts[Counts::kElements], total, 0};
      census_.ranks = are_weights_valid_ ? total : 0;
    });
    aim(team, task);
  }

  template <class Team>
  GPUOPS_KERNEL void proceed(const Team& team, const Task& task, const Findings& findings) {
    if constexpr (kHasCandidates) {
      if (stage_ == Stage::kSample) return once(team, [&] { request_partition(task); });
      if (stage_ == Stage::kPartition) {
        once(team, [&] { take_partition(task, findings); });
        aim(team, task);
        once(team, [&] { search_.start_in_zones(task.parameters.codec, task.budget); });
        if (search_.pass.kind != Pass::Kind::kNone) return;
      }
    }
    if (stage_ == Stage::kSearch && task.answers) {
      team.each(batch(task), [&](int i) {
        quantile(task, i).answer(task.parameters, task.slice, first_ + i, [&](int64_t rank) {
          return search_.selection.bin_of_rank(rank).keys.low;
        });
      });
    }
    once(team, [&] { start_batch(task, findings); });
  }

 private:
  enum class Stage : uint8_t { kStart, kWeigh, kSample, kPartition, kSearch };

  GPUOPS_HOST_DEVICE int batch(const Task& task) const {
    const int64_t left = task.parameters.q.count() - first_;
    return static_cast<int>(std::min<int64_t>(left, task.budget.targets / 2));
  }

  GPUOPS_HOST_DEVICE Quantile quantile(const Task& task, int i) const {
    return {task.parameters, task.slice, first_ + i, census_};
  }

  // The sample's ranks at both ends of each bracket.
  GPUOPS_HOST_DEVICE int64_t bracket_end(const Task& task, int end) const {
    const double q = Quantile::share_below(task.parameters, task.slice, first_ + end / 2, census_);
    const double reach = sample_reach(census_.ranks, q);
    const double rank = q * static_cast<double>(census_.ranks) + (end % 2 == 0 ? -reach : reach);
    return static_cast<int64_t>(std::floor(rank));
  }

  template <class Team>
  GPUOPS_KERNEL void aim(const Team& team, const Task& task) {
    const bool samples = kHasCandidates && stage_ == Stage::kSample;
    const bool exists = samples ? census_.ranks > 0 : census_.has_quantiles(task.parameters);
    search_.selection.aim(team, exists ? 2 * batch(task) : 0, [&](int i) {
      return samples ? search_.clamped(bracket_end(task, i), census_.ranks)
                     : quantile(task, i / 2).ranks()[i];
    });
  }

  GPUOPS_KERNEL void request_partition(const Task& task) {
    const KeyCodec& codec = task.parameters.codec;
    Partition& partition = search_.candidates.partition;
    partition.plan(codec, codec.numbers(), false, batch(task), [&](int i) {
      return search_.bracket(bracket_end(task, 2 * i), bracket_end(task, 2 * i + 1), census_.ranks,
                             codec.numbers());
    });
    search_.request(Pass::Kind::kPartition, Pass::Source::kSlice, Ordering::by_value(),
                    partition.cuts());
    stage_ = Stage::kPartition;
  }

  GPUOPS_HOST_DEVICE void take_partition(const Task& task, const Findings& findings) {
    Partition& partition = search_.candidates.partition;
    partition.take(findings, 0);
    const bool has_nan = task.parameters.codec.type().is_float();
    const int64_t nans = has_nan ? partition.zone(partition.cuts()).size : 0;
    census_ = Census::unweighted(partition.elements(), partition.elements() - nans);
    stage_ = Stage::kSearch;
  }

  GPUOPS_HOST_DEVICE void take_weights(const Task& task, const Counts& counts) {
    WeightBound bound;
    GPUOPS_ROLLED
    for (int band = 0; band < WeightBound::kBands; ++band) {
      if (const int64_t amount = counts[Counts::kFirst + band]) bound.add(band, amount);
    }
    search_.pass.unit = bound.unit(task.parameters.length);
    census_ = {counts[Counts::kElements], counts[Counts::kNumbers], 0};
    are_weights_valid_ = counts[Counts::kInvalid] == 0;
  }

  GPUOPS_HOST_DEVICE void start_batch(const Task& task, const Findings& findings) {
    const QuantileParameters& parameters = task.parameters;
    if (stage_ == Stage::kStart && parameters.has_weights) {
      stage_ = Stage::kWeigh;
      return search_.request(Pass::Kind::kWeigh, Pass::Source::kSlice, Ordering::by_value(),
                             Counts::kInvalid + 1 - Counts::kFirst);
    }
    if (stage_ == Stage::kWeigh) take_weights(task, findings.counts);
    if (stage_ == Stage::kSearch) first_ += batch(task);
    search_.pass.kind = Pass::Kind::kNone;
    if (first_ == parameters.q.count()) return;
    const bool samples = kHasCandidates && task.budget.sample > 0;
    search_.start(parameters.codec, Ordering::by_value(), parameters.codec.numbers(),
                  samples ? Pass::Source::kNewSample : Pass::Source::kSlice);
    search_.gathers = !samples && !parameters.has_weights;
    stage_ = samples ? Stage::kSample : Stage::kSearch;
  }

  Stage stage_;
  bool are_weights_valid_;
  int64_t first_;  // Of the batch.
  Census census_;  // Of the sample, while there is one.
  Search<kHasCandidates> search_;
};

}  // namespace gpuops
