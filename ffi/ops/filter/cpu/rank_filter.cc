#include "ops/filter/rank_filter.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "ops/filter/cpu/sliding_ranks.h"
#include "ops/filter/cpu/tile.h"
#include "ops/filter/extremes.h"
#include "ops/filter/network.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace cpu {
namespace {

constexpr int kLanes = Tiling::kLanes;
constexpr int64_t kOutputsPerTask = 1 << 15;
// A tile of a network stays in the first cache. One that is sorted repays a sort's fixed costs.
constexpr int64_t kNetworkOutputs = 4096;
constexpr int64_t kFewestSorted = 1024;

template <class Bits, class Pick>
void combine(const Bits* a, const Bits* b, int count, Bits* __restrict to, Pick pick) {
  for (int i = 0; i < count; ++i) to[i] = pick(a[i], b[i]);
}

constexpr auto kLesser = [](auto a, auto b) { return std::min(a, b); };
constexpr auto kGreater = [](auto a, auto b) { return std::max(a, b); };

template <class Bits>
void filter_by_doubling(const RankFilter& op, const Tiling& tiling, Tile<Bits>& tile) {
  const ExtremeScores<Bits> scores(op);
  int count = tile.key_count();
  Bits* from = tile.keys.data();
  Bits* to = tile.outputs.data();
  for (int i = 0; i < count; ++i) from[i] = scores.score(from[i]);
  for_each_doubling(op.footprint().sizes, tiling.window_steps(), [&](int distance) {
    count -= distance;
    combine(from, from + distance, count, to, kGreater);
    std::swap(from, to);
  });
  for (int i = 0; i < count; ++i) from[i] = scores.key(from[i]);
  if (from == tile.keys.data()) tile.keys.swap(tile.outputs);
}

// A network, with each slot as a vector of neighbouring columns. Its rows go through all the layers
// of a box, and any other footprint is one row.
class VectorNetwork {
 public:
  // Has no steps if sliding ranks would be quicker.
  VectorNetwork(const RankFilter& op, const Tiling& tiling)
      : height_(op.footprint().is_box() ? tiling.axes[1].size : 1),
        outputs_(static_cast<int>(
            std::min<int64_t>({height_, tiling.axes[1].length, SelectionNetwork::kMostOutputs}))) {
    if (op.is_extreme_of_box() || !op.picks_rank()) return;
    if (op.taps() > SelectionNetwork::kLargestArea) return;
    const auto network =
        std::make_unique<SelectionNetwork>(height_, op.taps() / height_, op.rank, outputs_);
    // In the time that sliding takes for one output, a network does about this many steps on bytes.
    const Footprint& window = op.footprint();
    const int lines = std::min({window.line_count(0), window.line_count(1), window.line_count(2)});
    const int bytes = op.codec.type().bytes;
    const int sliding = 1500 + 250 * (bytes + lines);
    if (network->size() * (bytes == 8 ? 16 : std::max(bytes, 2)) > sliding * outputs_) return;
    slots_ = network->slots();
    for (int i = 0; i < network->size(); ++i) steps_.push_back((*network)[i]);
  }

  void find_taps(const Footprint& footprint, const Tiling& tiling) {
    const Sides steps = tiling.steps();
    for (int cell = 0; !is_empty() && cell < footprint.cells(); ++cell) {
      const int position = footprint.position(cell, tiling.window_steps());
      const bool is_in_row = height_ == 1 || position % steps[0] < steps[1];
      if (footprint.has(cell) && is_in_row) taps_.push_back(position);
    }
  }

  bool is_empty() const { return steps_.empty(); }
  int outputs() const { return outputs_; }
  // With room to align them.
  size_t slot_elements() const { return size_t{kLanes} * (slots_ + 1); }

  template <class Bits>
  void filter(Tile<Bits>& tile, std::vector<Bits>& scratch) const {
    void* start = scratch.data();
    size_t room = scratch.size() * sizeof(Bits);
    Bits* slots = static_cast<Bits*>(std::align(kLanes, sizeof(Bits), start, room));
    const auto [depth, height, width] = tile.sides;
    for (int layer = 0; layer < depth; ++layer) {
      for (int top = 0; top < height; top += outputs_) {
        for (int left = 0; left < width; left += kLanes) {
          const int corner = layer * tile.steps[0] + top * tile.steps[1] + left;
          run(tile.keys.data() + corner, tile.steps[1], std::min(kLanes, width - left), slots,
              tile.outputs.data() + corner);
        }
      }
    }
  }

 private:
  template <class Bits>
  void run(const Bits* keys, int pitch, int columns, Bits* slots, Bits* outputs) const {
    using Kind = NetworkStep::Kind;
    const auto slot = [&](int index) { return slots + index * kLanes; };
    for (const NetworkStep step : steps_) {
      if (step.kind == Kind::kMin) {
        combine(slot(step.a), slot(step.b), kLanes, slot(step.slot), kLesser);
      } else if (step.kind == Kind::kMax) {
        combine(slot(step.a), slot(step.b), kLanes, slot(step.slot), kGreater);
      } else if (step.kind == Kind::kLoad) {
        std::copy_n(keys + (step.a * pitch + taps_[step.b]), kLanes, slot(step.slot));
      } else {
        std::copy_n(slot(step.a), columns, outputs + step.b * pitch);
      }
    }
  }

  int height_;
  int outputs_;
  int slots_ = 0;
  std::vector<NetworkStep> steps_;
  // The position of each key in the first of the network's rows.
  std::vector<int> taps_;
};

// Tiles are several windows wide, so that few keys are loaded twice.
void size_tiles(Tiling& tiling, const VectorNetwork& network) {
  const bool has_network = !network.is_empty();
  const auto& [layers, rows, columns] = tiling.axes;
  const int64_t band = has_network && network.outputs() > 1 ? network.outputs() : rows.size;
  tiling.resize(0, int64_t{2} * layers.size);
  tiling.resize(1, band == 1 ? 1 : 4 * band);
  const int64_t outputs = has_network ? kNetworkOutputs : kFewestSorted;
  const int64_t width = std::max<int64_t>(
      {int64_t{4} * columns.size, outputs / tiling.sides[0] / tiling.sides[1], 16});
  tiling.resize(2, has_network ? round_up<int64_t>(width, kLanes) : width);
  // Several short rows make one tile.
  if (rows.size == 1) tiling.resize(1, ceil_div<int64_t>(outputs, tiling.sides[2]));
}

template <class Bits>
void filter_tiles(const RankFilter& op, const Tiling& tiling, const VectorNetwork& network,
                  int64_t begin, int64_t end) {
  static_assert(Tile<Bits>::kSlackRows >= SelectionNetwork::kMostOutputs);
  Tile<Bits> tile(op, tiling);
  SlidingRanks<Bits> sliding(op, tiling);
  std::vector<Bits> slots(network.slot_elements());
  for (int64_t index = begin; index < end; ++index) {
    tile.load(index);
    if (op.is_extreme_of_box()) {
      vectorized([&] { filter_by_doubling(op, tiling, tile); });
    } else if (network.is_empty() || tile.has_nan) {
      sliding.filter(tile);
    } else {
      vectorized([&] { network.filter(tile, slots); });
    }
    tile.store();
  }
}

}  // namespace
}  // namespace cpu

void RankFilter::run(const ThreadPool& pool) const {
  if (input.volumes.elements() == 0) return;
  cpu::Tiling tiling(input.volumes);
  cpu::VectorNetwork network(*this, tiling);
  size_tiles(tiling, network);
  network.find_taps(footprint(), tiling);
  const int64_t grain =
      ceil_div(cpu::kOutputsPerTask, int64_t{tiling.sides[0]} * tiling.sides[1] * tiling.sides[2]);
  with_width(codec.type(), [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, input.volumes.count * tiling.per_volume(), grain,
                      [&](int64_t begin, int64_t end) {
                        cpu::filter_tiles<Bits>(*this, tiling, network, begin, end);
                      });
  });
}

}  // namespace gpuops
