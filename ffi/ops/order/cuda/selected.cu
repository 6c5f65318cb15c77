// A few quantiles of each slice, by selection.
#include "ops/order/cuda/regimes.h"
#include "ops/order/quantile.h"
#include "runtime/cuda/device.h"
#include "solver/cuda/held_slices.cuh"
#include "solver/cuda/strip_passes.cuh"

namespace gpuops::cuda {
namespace {

template <class Selection>
__global__ void __launch_bounds__(kLargestBlock)
    select_quantiles(const __grid_constant__ Statistic<QuantileParameters> op,
                     const __grid_constant__ typename Selection::Layout layout) {
  const Selection selection(op.slices, layout);
  const auto quantile = [&](int team, int index, int elements, int numbers) {
    return Quantile(op.parameters, selection.first + team, index,
                    Census::unweighted(elements, numbers));
  };
  selection.run(
      [&](int team, int index, int elements, int numbers) {
        const Quantile own = quantile(team, index, elements, numbers);
        return own.exists() ? own.ranks() : Ranks{-1, 0};
      },
      [&](int team, int index, int elements, int numbers, auto keys) {
        const Quantile own = quantile(team, index, elements, numbers);
        own.answer(op.parameters, selection.first + team, index,
                   [&](int64_t rank) { return rank == own.ranks().first ? keys.low : keys.high; });
      });
}

// So small a team has too few bins to select.
constexpr int kLargestSortingTeam = 8;
// A block that holds longer interleaved slices has too few of them to fill a sector.
constexpr int kLongestHeldAcross = 2048;
// For each pair of ranks. A longer row repays the sample that lets the Solver read it once.
constexpr int kLongestInStrips = 3 << 18;

// Whether a strip has enough elements to repay the steps between its passes. Those take longer with
// each pair of ranks. Bytes need fewer passes.
bool repays_steps(const Slices& slices, int64_t pairs) {
  const int64_t elements = slices.length * std::min<int64_t>(slices.step(), kWarp);
  return elements > (pairs + 2) << (slices.x.type.bytes == 1 ? 14 : 15);
}

bool suits_strips(const Slices& slices, int64_t pairs, int64_t strips) {
  if (!slices.are_linear() || slices.length <= kLongestHeldAcross || slices.length > INT32_MAX / 2)
    return false;
  const int filling = device_attribute(cudaDevAttrMultiProcessorCount) / 2;
  const bool are_interleaved = slices.are_interleaved();
  if (slices.length <= 2 * kLongestHeldSlice) {
    return are_interleaved && slices.step() >= 8 && slices.step() > slices.x.type.bytes &&
           strips >= filling && repays_steps(slices, pairs);
  }
  // The Solver fetches the other slices' elements too, but strips take more passes for wider ones.
  if (are_interleaved && slices.step() > slices.x.type.bytes) return true;
  // Several blocks can share a long strip.
  const bool fills_gpu = (slices.length > 1 << 17 ? pairs * slices.count : strips) >= filling;
  return fills_gpu && slices.length <= pairs * kLongestInStrips;
}

}  // namespace

bool solve_in_strips(const Statistic<QuantileParameters>& op, CudaStream stream) {
  return with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    using Selection = StripPasses<Key>;
    using Layout = Selection::Layout;
    const int64_t pairs = op.parameters.q.count();
    // There are no more strips than slices, which settles most calls before the layout is known.
    if (op.parameters.has_weights || pairs > Selection::kMostPairs ||
        !suits_strips(op.slices, pairs, op.slices.count))
      return false;
    const auto kernel = select_quantiles<Selection>;
    Layout layout =
        Layout::within(op.slices, static_cast<int>(pairs), allow_most_shared_memory(kernel));
    const Teams& teams = layout.teams;
    const int64_t strips = ceil_div<int64_t>(op.slices.count, teams.count());
    if (!suits_strips(op.slices, pairs, strips)) return false;

    const int64_t resident = resident_blocks(kernel, layout.threads, layout.bytes());
    const int64_t batches = op.slices.length / (Selection::kKeys * teams.size());
    const auto blocks = static_cast<int>(std::min(resident / strips, batches / 4));
    // Several blocks for each strip matter more than fine bins.
    Workspace workspace = op.workspace;
    for (Layout own = layout;
         blocks > 1 && layout.group.blocks == 1 && own.words >= Selection::kFewestWords;
         own.words /= 2) {
      own.group = BlockGroup::Plan{blocks, false, own.word_bytes()}.within(workspace, strips);
      if (own.group.blocks > 1) layout = own;
    }
    if (blocks > 4 && layout.group.blocks == 1) return false;
    launch(kernel,
           {strips * layout.group.blocks, layout.threads, layout.bytes(), layout.group.blocks > 1},
           stream, op, layout);
    return true;
  });
}

bool solve_selected(const Statistic<QuantileParameters>& op, CudaStream stream) {
  return with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    using Layout = HeldSlices<Key>::Layout;
    const auto size = static_cast<int>(ceil_div<int64_t>(op.slices.length, HeldSlices<Key>::kKeys));
    // Sorting costs more with each doubling of a team, and selecting with each quantile.
    const int64_t most = bit_width(size - 1) - 2 + std::max(bit_width(size - 1) - 5, 0);
    if (op.parameters.has_weights || op.parameters.q.count() > most ||
        size <= kLargestSortingTeam || size > kLargestBlock)
      return false;
    const auto targets = static_cast<int>(op.parameters.q.count());
    const size_t bytes = Layout::team_bytes(size, targets);
    const auto fitting =
        static_cast<int>(allow_most_shared_memory(select_quantiles<HeldSlices<Key>>) / bytes);
    if (fitting == 0) return false;
    const Teams teams(op.slices, HeldSlices<Key>::kKeys, Teams::kUsualBlock, fitting);
    launch(
        select_quantiles<HeldSlices<Key>>,
        {ceil_div<int64_t>(op.slices.count, teams.count()), teams.threads(), teams.count() * bytes},
        stream, op, Layout{teams, targets});
    return true;
  });
}

}  // namespace gpuops::cuda
