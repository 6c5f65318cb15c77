#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "ops/user/invocation.h"
#include "ops/user/plan.h"
#include "runtime/backends.h"
#include "runtime/call.h"

namespace gpuops::user {

// Runs a kernel that was generated around a user's body: an elementwise one, or a reduction.
class Generated {
 public:
  explicit Generated(const Call& call);

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
  static void prepare(const Attributes& parameters);

 private:
  // Shares out a plan's work, cutting a slice into at most so many parts.
  using Share = std::function<void(Plan&, int64_t most_parts)>;
  using Run = std::function<void(const std::string& entry, const Plan&)>;

  // Runs a reduction, and where slices were cut a second kernel that combines their parts. The
  // order depends on the shapes alone, so results are the same on every run.
  void run_stages(const Share& share, const Run& run) const;

  const Call& call_;
  Invocation invocation_;
  std::vector<Axis> axes_;
  int lanes_;
  bool reduces_;
};

}  // namespace gpuops::user
