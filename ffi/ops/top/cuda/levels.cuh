#pragma once

#include <cstdint>

#include "ops/top/cuda/scores.cuh"
#include "ops/top/top_k.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

// Level 0 is the data. Each later one has the maxima of the groups of the one before, as scores of
// the elements' width.
class Levels {
 public:
  explicit Levels(const TopK& op) {
    require(op.levels >= 0 && op.levels <= TopK::kMostLevels &&
                (op.levels == 0 || (op.group_bits >= TopK::kFewestGroupBits &&
                                    op.group_bits <= TopK::kMostGroupBits)),
            "there are too many levels, or their groups have the wrong size");
    Workspace workspace = op.workspace;
    lengths_[0] = op.rows.length;
    for (int level = 1; level <= op.levels; ++level) {
      lengths_[level] = ceil_div(lengths_[level - 1], int64_t{1} << op.group_bits);
      require(lengths_[level] <= UINT32_MAX, "a slice has too many groups");
      const int64_t bytes = op.rows.count * pitch(level) * op.ranking.common.bytes;
      starts_[level] =
          reinterpret_cast<std::byte*>(workspace.take<uint4>(ceil_div<int64_t>(bytes, 16)));
    }
  }

  GPUOPS_HOST_DEVICE int64_t length(int level) const { return lengths_[level]; }

  __device__ std::byte* maxima(const TopK& op, int level, int64_t slice) const {
    return starts_[level] + slice * pitch(level) * op.ranking.common.bytes;
  }

  __device__ Row row(const TopK& op, int level, int64_t slice) const {
    return level == 0 ? op.rows[slice]
                      : Row{maxima(op, level, slice), op.ranking.common, length(level)};
  }

 private:
  GPUOPS_HOST_DEVICE int64_t pitch(int level) const {
    return round_up<int64_t>(lengths_[level], TopK::kLevelAlignment);
  }

  int64_t lengths_[TopK::kMostLevels + 1] = {};
  std::byte* starts_[TopK::kMostLevels + 1] = {};
};

template <class Key>
__device__ KeyBatch<Key> load_scores(const TopK& op, int level, const RowBatch<Key>& quads) {
  KeyBatch<Key> batch = quads.bits();
  if (level == 0) turn_to_scores<false>(op.ranking, quads.row(), batch);
  return batch;
}

template <class Key>
inline constexpr int kMaximaTile = kThreads * KeyBatch<Key>::kLanes;

// Each block takes some tiles of one slice, which has so many `parts`.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    find_maxima(const __grid_constant__ TopK op, const __grid_constant__ Levels levels, int level,
                Divisor parts, int tiles) {
  using Batch = KeyBatch<Key>;
  const int64_t slice = parts.quotient(blockIdx.x);
  const Row row = levels.row(op, level - 1, slice);
  std::byte* maxima = levels.maxima(op, level, slice);
  const int lanes = (1 << op.group_bits) / kQuad;
  int64_t first = parts.remainder(blockIdx.x) * tiles * kMaximaTile<Key> + kQuad * threadIdx.x;
#pragma unroll 1
  for (; tiles > 0 && first - kQuad * lane_index() < row.length;
       --tiles, first += kMaximaTile<Key>) {
    const Batch batch = load_scores<Key>(op, level - 1, {row, first, kQuad * kThreads});
    Key most[Batch::kQuads];
#pragma unroll
    for (int quad = 0; quad < Batch::kQuads; ++quad)
      most[quad] = max_of<kQuad>(batch.keys + kQuad * quad);
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance >= lanes) break;
#pragma unroll
      for (Key& own : most) own = max(own, __shfl_xor_sync(kWholeWarp, own, distance));
    }
    if ((threadIdx.x & (lanes - 1)) != 0) continue;
    RowCodec::with_bits<Key>(row, [&]<class Bits>(Bits) {
      Bits* own = reinterpret_cast<Bits*>(maxima) + (first >> op.group_bits);
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad) {
        if (batch.has(kQuad * quad)) own[kQuad * kThreads * quad >> op.group_bits] = most[quad];
      }
    });
  }
}

// For slices whose elements lie far apart: neighbouring threads take neighbouring slices. Each quad
// of a thread's batches goes along a `part`, which is a small group or a share of a large one.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    find_interleaved_maxima(const __grid_constant__ TopK op, const __grid_constant__ Levels levels,
                            Divisor slices, int part) {
  constexpr int kQuads = KeyBatch<Key>::kQuads;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t first = slices.quotient(thread) * kQuads * part;
  const int64_t slice = slices.remainder(thread);
  const Row row = op.rows[slice];
  if (first >= row.length) return;
  Key most[kQuads] = {};
#pragma unroll 1
  for (int i = 0; i < part; i += kQuad) {
    const KeyBatch<Key> batch = load_scores<Key>(op, 0, {row, first + i, part});
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad)
      most[quad] = max(most[quad], max_of<kQuad>(batch.keys + kQuad * quad));
  }
  with_width_for<Key>(row.type, [&]<class Bits>(Bits) {
    using Maxima = Pack<Bits, kQuads>;
    Bits* own = reinterpret_cast<Bits*>(levels.maxima(op, 1, slice)) + (first >> op.group_bits);
    if (part >> op.group_bits == 0) return void(*own = max_of<kQuads>(most));
    *reinterpret_cast<Maxima*>(own) = Maxima::from_lanes([&](int quad) { return most[quad]; });
  });
}

template <class Key>
void fill_levels(const TopK& op, const Levels& levels, CudaStream stream) {
  constexpr int kLargestPart = 32;
  const int64_t slices = op.rows.count;
  for (int level = 1; level <= op.levels; ++level) {
    if (level == 1 && op.rows.x.element.step() > 1) {
      constexpr int kQuads = KeyBatch<Key>::kQuads;
      const int group = 1 << op.group_bits;
      const int part = group <= kLargestPart ? group : group / kQuads;
      const int64_t threads = slices * ceil_div<int64_t>(op.rows.length, kQuads * part);
      launch(find_interleaved_maxima<Key>, {ceil_div<int64_t>(threads, kThreads), kThreads}, stream,
             op, levels, Divisor(slices), part);
      continue;
    }
    const int64_t tiles = ceil_div<int64_t>(levels.length(level - 1), kMaximaTile<Key>);
    const int64_t parts = ceil_div(tiles, batches_per_block(slices * tiles, 4));
    launch(find_maxima<Key>, {slices * parts, kThreads}, stream, op, levels, level, Divisor(parts),
           static_cast<int>(ceil_div(tiles, parts)));
  }
}

}  // namespace gpuops::cuda
