#pragma once

#include <cstdint>
#include <vector>

#include "numeric/divisor.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/workspace.h"
#include "slices/row.h"

namespace gpuops {

struct Leaf {
  const std::byte* data;
  const uint8_t* where;
  uint8_t* mask;
  int64_t size;  // Of one batch element.
  int64_t first_chunk;
  DType type;
  // Bit i says whether the leaf spans loop dimension i, counted from the end.
  uint32_t mapped;
};

// The last of `count` leaves that starts at or before `chunk`, which skips the empty ones.
GPUOPS_HOST_DEVICE int leaf_of_chunk(const Leaf* leaves, int count, int64_t chunk) {
  int first = 0;
  GPUOPS_ROLLED
  while (count > 1) {
    const int half = count / 2;
    if (leaves[first + half].first_chunk <= chunk) first += half;
    count -= half;
  }
  return first;
}

// The arrays of a pytree, in a form that kernels take by value. All are cut into chunks, so that a
// huge leaf among tiny ones shares the work. The loop dimensions are those of any vmap.
struct Leaves {
  static constexpr int kMostMaps = 16;

  const Leaf* table = nullptr;
  int count = 0;
  int64_t chunks = 0;
  // If not all count on this device: a flag for each, which is 0 for a replica.
  const uint8_t* counted = nullptr;
  int rank = 0;
  Divisor extents[kMostMaps] = {};  // From the end.

  GPUOPS_HOST_DEVICE Row row(const Leaf& leaf, int index, int64_t batch_index) const {
    Row own{leaf.data, leaf.type, counted == nullptr || counted[index] != 0 ? leaf.size : 0};
    own.where = leaf.where;
    if (leaf.mask != nullptr) own.mask = leaf.mask + batch_index * leaf.size;
    int64_t stride = leaf.size * leaf.type.bytes;
    GPUOPS_ROLLED
    for (int i = 0; i < rank; ++i) {
      if ((leaf.mapped >> i & 1) != 0) {
        own.data += extents[i].remainder(batch_index) * stride;
        stride *= extents[i].value();
      }
      batch_index = extents[i].quotient(batch_index);
    }
    return own;
  }

  // For chunks of `length` elements, of which this is one of the index-th leaf.
  GPUOPS_HOST_DEVICE RowPart chunk_of(int index, int64_t batch_index, int64_t chunk,
                                      int length) const {
    const Leaf leaf = table[index];
    return {row(leaf, index, batch_index), (chunk - leaf.first_chunk) * length};
  }

  GPUOPS_HOST_DEVICE RowPart chunk(int64_t batch_index, int64_t chunk, int length) const {
    return chunk_of(leaf_of_chunk(table, count, chunk), batch_index, chunk, length);
  }
};

// Owns the table of a call's `leaves`, with their `wheres` and `counted` (_ops/trees.py).
class LeafList {
 public:
  // Each chunk has so many elements, or with `in_bytes` so many bytes.
  LeafList(const Call& call, int64_t chunk_size, bool in_bytes = false);
  LeafList(const LeafList&) = delete;
  LeafList& operator=(const LeafList&) = delete;

  void add_masks(std::span<const Buffer> masks, int64_t batch_size);

  const Leaves& on_host() const { return leaves_; }
  // Enqueues a copy of the table to the workspace.
  Leaves on_device(Workspace& workspace, CudaStream stream) const;
  // Of one batch element.
  int64_t elements() const { return elements_; }

 private:
  std::vector<Leaf> table_;
  Leaves leaves_;
  int64_t elements_ = 0;
};

}  // namespace gpuops
