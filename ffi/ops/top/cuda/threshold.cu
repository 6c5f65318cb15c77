// A team takes one chunk. A block has the teams of some interleaved slices, or else just one.
#include "collective/cuda/team.cuh"
#include "ops/top/cuda/scores.cuh"
#include "ops/top/threshold.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

// How a thread's elements compare with the threshold.
template <class Key>
struct Comparison {
  KeyBatch<Key> scores;
  uint32_t above;
  uint32_t tied;

  __device__ Comparison(const Chunks& chunks, const RowBatch<Key>& quads, Key threshold)
      : scores(quads.template bits<true>()) {
    turn_to_scores<true>(chunks.ranking, quads.row(), scores);
    above = scores.lanes_above(threshold);
    tied = scores.present & ~(above | scores.lanes_below(threshold));
  }
};

// The blocks that share out the slices' items.
class Grid {
 public:
  // A team has at least so many threads.
  Grid(const Chunks& chunks, int64_t items, int fewest)
      : bits_(
            across_bits(std::max<int64_t>(chunks.rows.x.element.step(), 1), fewest, kLargestBlock)),
        size_(std::min(kThreads, kLargestBlock >> bits_)),
        items_(items),
        strips_(ceil_div(chunks.slices, int64_t{1} << bits_)),
        blocks_(items * ceil_div(chunks.slices, int64_t{1} << bits_)) {}

  LaunchShape shape() const { return {blocks_, size_ << bits_}; }

  // Blocks that run together read neighbouring memory.
  __device__ Team<Seating::kAcross> team() const { return Team<Seating::kAcross>(size_, bits_); }
  __device__ int64_t item() const {
    return bits_ > 0 ? strips_.quotient(blockIdx.x) : items_.remainder(blockIdx.x);
  }
  __device__ int64_t slice() const {
    return team().slice(bits_ > 0 ? strips_.remainder(blockIdx.x) : items_.quotient(blockIdx.x));
  }

 private:
  int bits_;
  int size_;
  Divisor items_;
  Divisor strips_;
  int64_t blocks_;
};

template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    tally(const __grid_constant__ Chunks chunks, Tally::Items items,
          const __grid_constant__ Grid grid) {
  const auto team = grid.team();
  const int64_t slice = min(grid.slice(), chunks.slices - 1);
  const bool exists = slice == grid.slice();
  const auto [row, start] = items.at(chunks, slice, grid.item());
  const Key threshold = chunks.threshold<Key>(slice);
  uint32_t counts = 0;
#pragma unroll 1
  for (int64_t first = start + kQuad * team.rank(); exists && first < row.length;
       first += team.size() * KeyBatch<Key>::kLanes) {
    const RowBatch<Key> quads(row, first, kQuad * team.size());
    const Comparison<Key> own(chunks, quads, threshold);
    counts += Chosen::counts(own.above, own.tied);
    if (row.mask != nullptr) quads.write_mask(own.above);
  }
  counts += team.sum_before(counts);
  if (!exists || team.rank() != team.size() - 1) return;
  const int64_t slot = 2 * (slice * items.per_slice + grid.item());
  items.counts.store(slot, counts >> 16);
  items.counts.store(slot + 1, counts & 0xffff);
}

template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    take(const __grid_constant__ Chunks chunks, Take::Plan plan,
         const __grid_constant__ Grid grid) {
  __shared__ uint32_t earlier[kWarp];
  const auto team = grid.team();
  const int64_t slice = min(grid.slice(), chunks.slices - 1);
  const Interval<int64_t> places = plan.places(chunks, slice, grid.item());
  const auto wanted = static_cast<int>(slice == grid.slice() ? places.high - places.low : 0);
  if (team.holds_for_all_teams(wanted == 0)) return;
  auto [row, first] = chunks.at(slice, grid.item());
  const int64_t end = first + Chunks::kLength;
  const Key threshold = chunks.threshold<Key>(slice);
  const auto quota = static_cast<int>(plan.quotas.load(slice * chunks.per_slice + grid.item()));
  uint32_t counts = 0;
#pragma unroll 1
  for (first += KeyBatch<Key>::kLanes * team.rank(); first < end;
       first += KeyBatch<Key>::kLanes * team.size()) {
    const bool is_done =
        (plan.lists() ? Chosen(0, 0, counts, quota).before : counts & 0xffff) >= wanted;
    if (team.holds_for_all_teams(is_done)) return;
    if (is_done) row.length = 0;
    const RowBatch<Key> quads(row, first, kQuad);
    const Comparison<Key> own(chunks, quads, threshold);
    const uint32_t own_counts = Chosen::counts(own.above, own.tied);
    counts += team.sum_before(own_counts);
    const Chosen chosen(own.above, own.tied, counts, quota);
    if (team.rank() == team.size() - 1) earlier[team.index()] = counts + own_counts;
    if (!plan.lists()) {
      if (chosen.lanes != own.above) quads.write_mask(chosen.lanes);
    } else {
      // A loop over few lanes is quicker than one over all.
#pragma unroll 1
      for (uint32_t lanes = chosen.lanes, place = chosen.before; lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        plan.list(row, slice, places.low + place++, first + lane, own.scores.at(lane));
      }
    }
    team.sync();
    counts = earlier[team.index()];
  }
}

}  // namespace
}  // namespace cuda

Chunks ChunkedOp::on_device(CudaStream stream) const {
  Chunks chunks = chunks_;
  Workspace workspace = workspace_;
  if (list_) chunks.leaves = list_->on_device(workspace, stream);
  return chunks;
}

void Tally::run(CudaStream stream) const {
  const Chunks chunks = on_device(stream);
  // Whole sectors of the mask are written far sooner than parts.
  const cuda::Grid grid(chunks, items.per_slice, cuda::kWarp);
  with_key_type(chunks.ranking.common, [&]<class Key>(Key) {
    cuda::launch(cuda::tally<Key>, grid.shape(), stream, chunks, items, grid);
  });
}

void Take::run(CudaStream stream) const {
  const Chunks chunks = on_device(stream);
  // Few chunks have work, and a large team is through one soon.
  const cuda::Grid grid(chunks, chunks.per_slice, 4 * cuda::kWarp);
  with_key_type(chunks.ranking.common, [&]<class Key>(Key) {
    cuda::launch(cuda::take<Key>, grid.shape(), stream, chunks, plan, grid);
  });
}

}  // namespace gpuops
