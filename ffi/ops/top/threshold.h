// Chooses k elements, given the k-th best: all that are better, and the first few that tie with it.
//
// A Tally counts both kinds in each chunk. XLA works out from that how many ties each chunk may
// take, and a Take revisits only the chunks that have something to add.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "ops/top/ranking.h"
#include "runtime/backends.h"
#include "slices/index_array.h"
#include "slices/leaves.h"
#include "slices/slice_rows.h"

namespace gpuops {

// The slices of one array, or with no `axes` the leaves of a tree as one slice.
struct Chunks {
  static constexpr int kLength = 1 << 14;

  Ranking ranking;
  SlicedOperand thresholds;
  int64_t slices;
  int64_t per_slice = 0;
  SliceRows rows;
  Leaves leaves;

  explicit Chunks(const Call& call)
      : ranking(call, common_type(call)),
        thresholds(call, "threshold"),
        slices(product(call.kept_extents())) {
    require(thresholds.type.bytes == ranking.common.bytes, "the threshold has the wrong dtype");
  }

  GPUOPS_HOST_DEVICE RowPart at(int64_t slice, int64_t chunk) const {
    return leaves.count > 0 ? leaves.chunk(slice, chunk, kLength)
                            : RowPart{rows[slice], chunk * kLength};
  }

  template <class Key>
  GPUOPS_HOST_DEVICE Key threshold(int64_t slice) const {
    const auto bits = thresholds.bits_at<Key>(thresholds.start.offset(slice));
    return ranking.score(ranking.codec.key(bits));
  }
};

// Reads the Chunks of a call, and owns their table of leaves.
class ChunkedOp {
 protected:
  explicit ChunkedOp(const Call& call) : chunks_(call), workspace_(call) {
    const auto masks = call.results("masks");
    if (call.parameters().integers("axes").empty()) {
      list_.emplace(call, Chunks::kLength).add_masks(masks, chunks_.slices);
      chunks_.leaves = list_->on_host();
      chunks_.per_slice = chunks_.leaves.chunks;
      return;
    }
    SliceRows& rows = chunks_.rows = SliceRows(call, "leaves");
    chunks_.per_slice = ceil_div<int64_t>(rows.length, Chunks::kLength);
    for (const Buffer& mask : masks) rows.add_mask(call, mask);
    for (const Buffer& where : call.operands("wheres")) {
      require(where.size() == rows.length, "`where` must have the length of a slice");
      rows.where = static_cast<const uint8_t*>(where.data);
    }
  }

  // An operand or result with so many integers for each slice.
  IndexArray integers(const Buffer& buffer, int64_t per_slice) const {
    require(buffer.size() == chunks_.slices * per_slice, "the counts do not fit the chunks");
    return {buffer, 0};
  }

  const Chunks& on_host() const { return chunks_; }
  Chunks on_device(CudaStream stream) const;

 private:
  Chunks chunks_;
  std::optional<LeafList> list_;
  Workspace workspace_;
};

// Counts what is better than the threshold and what ties with it, and marks the former in any mask.
struct Tally : ChunkedOp {
  struct Items {
    int64_t per_slice;
    // If there are any, each item is a chunk up to such a position, rather than a whole one.
    IndexArray ends = {};
    IndexArray counts = {};

    GPUOPS_HOST_DEVICE RowPart at(const Chunks& chunks, int64_t slice, int64_t item) const {
      const bool is_whole = ends.data == nullptr;
      const int64_t end = is_whole ? 0 : ends.load(slice * per_slice + item);
      const int64_t chunk = is_whole ? item : end / Chunks::kLength;
      const int64_t length = is_whole ? Chunks::kLength : end % Chunks::kLength;
      RowPart part = chunks.at(slice, chunk);
      part.row.length = std::min(part.row.length, part.first + length);
      return part;
    }
  };

  Items items;

  explicit Tally(const Call& call) : ChunkedOp(call), items{on_host().per_slice} {
    for (const Buffer& ends : call.operands("ends")) {
      items = {ends.core_size(), integers(ends, ends.core_size())};
    }
    items.counts = integers(call.result("counts"), 2 * items.per_slice);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Adds each chunk's quota of ties to a Tally's mask, or lists all that is chosen by index.
struct Take : ChunkedOp {
  struct Plan {
    IndexArray quotas;
    // For a list: where each chunk's part of it starts, and where the last one ends.
    IndexArray offsets = {};
    int64_t k = 0;
    void* keys = nullptr;  // They sort the best first.
    IndexArray indices = {};

    GPUOPS_HOST_DEVICE bool lists() const { return offsets.data != nullptr; }

    // Of a chunk's part of the list. If there is none, it counts only the ties.
    GPUOPS_HOST_DEVICE Interval<int64_t> places(const Chunks& chunks, int64_t slice,
                                                int64_t chunk) const {
      const int64_t item = slice * chunks.per_slice + chunk;
      if (!lists()) return {0, quotas.load(item)};
      return {offsets.load(item + slice), offsets.load(item + slice + 1)};
    }

    template <class Key>
    GPUOPS_KERNEL void list(const Row& row, int64_t slice, int64_t place, int64_t index,
                            Key score) const {
      indices.store(slice * k + place, index);
      RowCodec::with_bits<Key>(row, [&]<class Bits>(Bits) {
        static_cast<Bits*>(keys)[slice * k + place] = static_cast<Bits>(~score);
      });
    }
  };

  Plan plan;

  explicit Take(const Call& call)
      : ChunkedOp(call), plan{integers(call.operand("quotas"), on_host().per_slice)} {
    require(call.results("masks").empty() != call.operands("offsets").empty(),
            "there must be either masks or a list");
    const int64_t elements = on_host().per_slice * Chunks::kLength;
    require(plan.quotas.wide || elements <= INT32_MAX,
            "int32 cannot count this many elements; turn on jax_enable_x64");
    for (const Buffer& offsets : call.operands("offsets")) {
      plan.offsets = integers(offsets, on_host().per_slice + 1);
      plan.k = call.result("keys").core_size();
      plan.keys = call.result("keys").data;
      plan.indices = IndexArray(call.result("indices"), on_host().rows.length - 1);
      require(plan.k <= on_host().rows.length, "k exceeds the length of the axis");
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
