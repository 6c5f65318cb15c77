#include <type_traits>

#include "ops/order/clipper.h"
#include "ops/order/look_up.h"
#include "ops/order/statistic.h"
#include "ops/order/tree_quantile.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

// The op for the statistic whose parameters `kDecode` reads from a call.
template <auto kDecode, bool kIsStep,
          class Parameters = std::invoke_result_t<decltype(kDecode), const Call&, int64_t>>
struct DecodedBy : Statistic<Parameters> {
  explicit DecodedBy(const Call& call)
      : DecodedBy(call, kDecode(call, kIsStep ? call.parameters().integer("length")
                                              : product(call.reduced_extents()))) {}

  DecodedBy(const Call& call, const Parameters& own)
      : Statistic<Parameters>(call, own, {call, own.codec, own.is_weighted(), kIsStep}, kIsStep) {}
};

// The host waits for the steps of a clip, and so cannot update a CUDA graph while the GPU is busy.
// Plain launches start sooner.
template <auto kDecode>
struct AwaitedStep : DecodedBy<kDecode, true> {
  static constexpr bool kStaysOutOfGraphs = true;
  using DecodedBy<kDecode, true>::DecodedBy;
};

template <bool kIsStep>
struct OfTree : TreeQuantile {
  explicit OfTree(const Call& call) : TreeQuantile(call, kIsStep) {}
};

void add_to(Registry& registry) {
  registry.add_op<DecodedBy<QuantileParameters::of, false>>("quantile");
  registry.add_op<DecodedBy<ClipParameters::of_mad_std, false>>("mad_std");
  registry.add_op<DecodedBy<ClipParameters::of_sigma_clip, false>>("sigma_clip");
  registry.add_op<DecodedBy<QuantileParameters::of, true>>("quantile_step");
  registry.add_op<AwaitedStep<ClipParameters::of_mad_std>>("mad_std_step");
  registry.add_op<AwaitedStep<ClipParameters::of_sigma_clip>>("sigma_clip_step");
  registry.add_op<QuantileRanks>("quantile_ranks");
  registry.add_op<LookUp>("quantile_look_up");
  registry.add_op<OfTree<false>>("tree_quantile");
  registry.add_op<OfTree<true>>("tree_quantile_step");
  registry.add_choices("any_method", kMethods);
  for (const auto& [name, method] : kMethods) {
    if (!is_kth(method)) registry.choices["method"].emplace_back(name);
    if (is_discrete(method)) registry.choices["discrete_method"].emplace_back(name);
  }
  registry.add_choices("widening", kWidenings);
  registry.constants["leaf_bytes"] = int64_t{sizeof(Leaf)};
  registry.add_choices("cenfunc", kCenters);
  registry.add_choices("stdfunc", kSpreads);
  registry.constants["longest_held_slice"] = kLongestHeldSlice;
  registry.constants["mad_to_std"] = kMadToStd;
  registry.constants["most_targets"] = int64_t{Budget::kMostTargets};
  registry.constants["fewest_bin_bits"] = int64_t{Counts::kFewestBinBits};
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
