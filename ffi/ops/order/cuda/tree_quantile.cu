#include "ops/order/cuda/streamed.cuh"
#include "ops/order/quantile_solver.h"
#include "ops/order/tree_quantile.h"
#include "slices/cuda/row_batch.cuh"

namespace gpuops {
namespace cuda {

// The warps take the chunks in turn, so that each leaf's candidates spread over all their buffers.
template <class Key>
class StreamedSource<Key, TreeSlices> {
 public:
  using Batch = KeyBatch<Key>;

  struct Reader {
    TreeSlice own;
    int quad_stride;

    __device__ const TreeSlice& slice() const { return own; }
    __device__ const KeyCodec& codec() const { return own.all->codec; }
  };

  __device__ StreamedSource(const Reader& reader, int rank, bool reads_slice,
                            CandidateBuffer<Key> candidates)
      : reader_(reader), candidates_(candidates), reads_slice_(reads_slice), warp_(rank / kWarp) {}

  template <class Visit>
  __device__ void for_each_batch(Visit visit) const {
    const int64_t end = reads_slice_ ? reader_.own.all->length : candidates_.size;
    const int step = reads_slice_ ? Batch::kQuads * reader_.quad_stride : kTile;
    int leaf = 0;
#pragma unroll 1
    for (int64_t first = reads_slice_ ? warp_ * kTile : 0; first < end; first += step) {
      forget_loads();
      const auto own = static_cast<int>(first) + kQuad * lane_index();
      visit(reads_slice_ ? load(first, leaf) : candidates_.load(own), first);
    }
  }

 private:
  static constexpr int kTile = Batch::kLanes * kWarp;

  // `leaf` is that of the last chunk. Each lane looks at one of the next.
  __device__ Batch load(int64_t first, int& leaf) const {
    const TreeSlices& slices = *reader_.own.all;
    const int64_t chunk = first / TreeSlices::kChunk;
    for (int passed = kWarp; passed == kWarp; leaf += passed) {
      const int next = leaf + 1 + lane_index();
      passed =
          __popc(__ballot_sync(kWholeWarp, next < slices.leaves.count &&
                                               slices.leaves.table[next].first_chunk <= chunk));
    }
    const RowPart part = slices.leaves.chunk_of(leaf, reader_.own.index, chunk, TreeSlices::kChunk);
    const int64_t own = part.first + first % TreeSlices::kChunk + kQuad * lane_index();
    Batch batch = RowBatch<Key>(part.row, own, kQuad * kWarp).template bits<true>();
    turn_to_keys<true>(slices, part.row, batch);
    return batch;
  }

  const Reader& reader_;
  CandidateBuffer<Key> candidates_;
  bool reads_slice_;
  int warp_;
};

}  // namespace cuda

void TreeQuantile::run(CudaStream stream) const {
  if (!statistic.has_work()) return;
  auto op = statistic;
  op.slices.leaves = list.on_device(op.workspace, stream);
  with_key_type(op.slices.codec.type(),
                [&]<class Key>(Key) { cuda::launch_groups<Key>(op, stream); });
}

}  // namespace gpuops
