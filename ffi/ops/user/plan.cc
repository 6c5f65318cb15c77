#include "ops/user/plan.h"

#include <algorithm>

#include "ops/user/invocation.h"
#include "runtime/error.h"

namespace gpuops::user {
namespace {

// Packs along a shorter dimension would be mostly empty.
constexpr int kShortestPacked = 16;

struct Merged {
  Dimension dimension;
  bool is_reduced;
};

bool continues(const Merged& outer, const Merged& inner) {
  const Dimension &a = outer.dimension, &b = inner.dimension;
  return outer.is_reduced == inner.is_reduced && a.valid_extent == nullptr &&
         b.valid_extent == nullptr &&
         std::ranges::equal(a.strides, b.strides,
                            [&](int64_t own, int64_t next) { return own == next * b.extent; });
}

std::vector<Merged> merge(std::span<const Axis> axes, std::span<const Buffer> buffers) {
  std::vector<Merged> merged;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const auto [extent, is_reduced, valid_extent] = axes[axis];
    if (extent == 1 && valid_extent == nullptr) continue;
    Merged own{{extent, valid_extent, 1, {}, {}}, is_reduced};
    for (size_t i = 0; i < buffers.size(); ++i) own.dimension.strides[i] = buffers[i].strides[axis];
    if (!merged.empty() && continues(merged.back(), own)) {
      own.dimension.extent *= merged.back().dimension.extent;
      merged.pop_back();
    }
    merged.push_back(own);
  }
  // A space has at least one dimension.
  for (const bool is_reduced : {true, false}) {
    if (std::ranges::count(merged, is_reduced, &Merged::is_reduced) == 0) {
      merged.insert(merged.begin(), {{1, nullptr, 1, {}, {}}, is_reduced});
    }
  }
  return merged;
}

// The innermost dimension that is long enough, or else the longest.
Merged& packed_among(std::vector<Merged>& merged, int lanes) {
  int64_t length = 1;
  for (const Merged& each : merged) length *= each.is_reduced ? each.dimension.extent : 1;
  // A slice that fills little of a CPU's pack does not repay merging the lanes.
  const int most_reduced = 4 * length < lanes ? kShortestPacked - 1 : kShortestPacked;
  return *std::max_element(merged.rbegin(), merged.rend(), [&](const Merged& a, const Merged& b) {
    const auto merit = [&](const Merged& each) {
      return std::min<int64_t>(
          {each.dimension.extent, lanes, each.is_reduced ? most_reduced : kShortestPacked});
    };
    return merit(a) < merit(b);
  });
}

}  // namespace

Plan::Plan(std::span<const Axis> axes, std::span<const Buffer> buffers, ShapeView values,
           int lanes) {
  loop.arguments = as_arguments(buffers, values);
  std::ranges::transform(buffers, loop.sizes, &Buffer::size);
  std::vector<Merged> merged = merge(axes, buffers);
  reduces_innermost = merged.back().is_reduced;

  Merged& packed = packed_among(merged, lanes);
  packed.dimension.step = lanes;
  std::ranges::copy(packed.dimension.strides, loop.lane_strides);
  loop.lanes = static_cast<int>(std::clamp<int64_t>(packed.dimension.extent, 1, lanes));
  loop.reduces_lanes = packed.is_reduced;

  loop.kept.packs = loop.reduced.packs = loop.slices = 1;
  for (auto& [dimension, is_reduced] : merged) {
    Space& space = is_reduced ? loop.reduced : loop.kept;
    require(space.rank < kMostDimensions,
            "the operands are broadcast or reduced along more than 8 separate runs of dimensions");
    const int64_t steps = ceil_div(dimension.extent, dimension.step);
    dimension.steps = Divisor(steps);
    space.dimensions[space.rank++] = dimension;
    space.packs *= steps;
    if (!is_reduced) loop.slices *= dimension.extent;
  }
  loop.part_packs = loop.reduced.packs;
  loop.reducers = loop.reducer_spacing = 1;
  loop.tiles = Divisor(loop.kept.packs);
}

void Plan::interleave(int bits) {
  Dimension& last = loop.kept.dimensions[loop.kept.rank - 1];
  const int64_t group = last.step << bits;
  if (last.step == 1 || last.extent < 4 * group) return;
  const int64_t steps = ceil_div(last.extent, group) << bits;
  loop.kept.packs = loop.kept.packs / last.steps.value() * steps;
  last.steps = Divisor(steps);
  loop.interleaving_bits = bits;
  for (int64_t& stride : loop.lane_strides) stride <<= bits;
}

void Plan::cut_slices(int64_t wanted) {
  if (wanted <= 1 || loop.reduced.packs <= 1) return;
  loop.part_packs = round_up<int64_t>(ceil_div(loop.reduced.packs, wanted), loop.reducers);
  parts = ceil_div(loop.reduced.packs, loop.part_packs);
}

}  // namespace gpuops::user
