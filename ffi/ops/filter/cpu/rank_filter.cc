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
  for_each_doubling(tiling.rows.size, tiling.columns.size, tile.pitch, [&](int distance) {
    count -= distance;
    combine(from, from + distance, count, to, kGreater);
    std::swap(from, to);
  });
  for (int i = 0; i < count; ++i) from[i] = scores.key(from[i]);
  if (from == tile.keys.data()) tile.keys.swap(tile.outputs);
}

// A network, with each slot as a vector of neighbouring columns.
class VectorNetwork {
 public:
  // Has no steps if sliding ranks would be quicker.
  VectorNetwork(const RankFilter& op, const Tiling& tiling)
      : outputs_(static_cast<int>(std::min<int64_t>(
            {tiling.rows.size, tiling.rows.length, SelectionNetwork::kMostOutputs}))) {
    if (op.is_extreme() || op.averages_beside(0)) return;
    if (op.input.planes.area() > SelectionNetwork::kLargestArea) return;
    const auto network = std::make_unique<SelectionNetwork>(tiling.rows.size, tiling.columns.size,
                                                            op.rank, outputs_);
    // In the time that sliding takes for one output, a network does about this many steps on bytes.
    const int shorter = std::min(tiling.rows.size, tiling.columns.size);
    const int bytes = op.codec.type().bytes;
    const int sliding = 1500 + 250 * (bytes + shorter);
    if (network->size() * (bytes == 8 ? 16 : std::max(bytes, 2)) > sliding * outputs_) return;
    slots_ = network->slots();
    for (int i = 0; i < network->size(); ++i) steps_.push_back((*network)[i]);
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
    for (int top = 0; top < tile.height; top += outputs_) {
      for (int left = 0; left < tile.width; left += kLanes) {
        const int corner = top * tile.pitch + left;
        run(tile.keys.data() + corner, tile.pitch, std::min(kLanes, tile.width - left), slots,
            tile.outputs.data() + corner);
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
        std::copy_n(keys + (step.a * pitch + step.b), kLanes, slot(step.slot));
      } else {
        std::copy_n(slot(step.a), columns, outputs + step.b * pitch);
      }
    }
  }

  int outputs_;
  int slots_ = 0;
  std::vector<NetworkStep> steps_;
};

// Tiles are several windows wide, so that few keys are loaded twice.
void size_tiles(Tiling& tiling, const VectorNetwork& network) {
  const bool has_network = !network.is_empty();
  const int64_t rows = has_network ? network.outputs() : tiling.rows.size;
  tiling.resize(rows == 1 ? 1 : 4 * rows, 1);
  const int64_t outputs = has_network ? kNetworkOutputs : kFewestSorted;
  const int64_t width =
      std::max<int64_t>({int64_t{4} * tiling.columns.size, outputs / tiling.height, 16});
  tiling.resize(tiling.height, has_network ? round_up<int64_t>(width, kLanes) : width);
  // Several short rows make one tile.
  if (tiling.rows.size == 1) tiling.resize(ceil_div<int64_t>(outputs, tiling.width), tiling.width);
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
    if (op.is_extreme()) {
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
  if (input.planes.elements() == 0) return;
  cpu::Tiling tiling(input.planes);
  const cpu::VectorNetwork network(*this, tiling);
  size_tiles(tiling, network);
  const int64_t grain = ceil_div(cpu::kOutputsPerTask, int64_t{tiling.height} * tiling.width);
  with_width(codec.type(), [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, input.planes.count * tiling.per_plane(), grain,
                      [&](int64_t begin, int64_t end) {
                        cpu::filter_tiles<Bits>(*this, tiling, network, begin, end);
                      });
  });
}

}  // namespace gpuops
