#include <type_traits>

#include "ops/order/advance.h"
#include "ops/order/clip_mask.h"
#include "ops/order/histogram.h"
#include "ops/order/statistic.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

// An op for the statistic whose parameters `kDecode` reads from a call.
template <template <class> class Op, auto kDecode,
          class Parameters = std::invoke_result_t<decltype(kDecode), const Call&, int64_t>>
struct DecodedBy : Op<Parameters> {
  explicit DecodedBy(const Call& call) : Op<Parameters>(call, kDecode) {}
};

void add_to(Registry& registry) {
  registry.add_op<DecodedBy<Statistic, QuantileParameters::of>>("quantile");
  registry.add_op<DecodedBy<Statistic, ClipParameters::of_mad_std>>("mad_std");
  registry.add_op<DecodedBy<Statistic, ClipParameters::of_sigma_clip>>("sigma_clip");
  registry.add_op<DecodedBy<Advance, QuantileParameters::of>>("quantile_advance");
  registry.add_op<DecodedBy<Advance, ClipParameters::of_mad_std>>("mad_std_advance");
  registry.add_op<DecodedBy<Advance, ClipParameters::of_sigma_clip>>("sigma_clip_advance");
  registry.add_op<Histogram>("order_histogram");
  registry.add_op<ClipMask>("sigma_clip_mask");
  registry.add_choices("method", kMethods);
  registry.add_choices("cenfunc", kCenters);
  registry.add_choices("stdfunc", kSpreads);
  registry.constants["longest_staged_slice"] = kLongestStagedSlice;
  registry.constants["mad_to_std"] = Clipper::kMadToStd;
  registry.constants["most_bin_bits"] = int64_t{Histogram::kMostBinBits};
  registry.constants["distributed_state_bytes"] = int64_t{sizeof(DistributedState)};
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
