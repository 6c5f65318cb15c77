#pragma once

#include <cstdint>

#include "numeric/sort_order.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/index_array.h"

namespace gpuops {

// A stable sort along one axis. Each element may carry a word: its payload, or else its index.
struct Sort {
  // Longer slices must be rows, and need a workspace.
  static constexpr int kLongestInterleaved = 2048;
  // A radix sort's tiles have at least so many elements, and it keeps so much for each tile and
  // digit.
  static constexpr int kLeastTile = 4096, kCountBytes = 2048;

  DType type;
  bool descending;
  // A GPU may leave elements in any order whose keys differ only in so many low bits.
  int ignored_bits;
  int64_t outer, length, inner;
  const void* x;
  const uint32_t* payload = nullptr;
  // Either may be missing.
  void* sorted = nullptr;
  IndexArray carried;
  Workspace workspace;

  explicit Sort(const Call& call)
      : type(call.operand("x").type),
        descending(call.parameters().flag("descending")),
        ignored_bits(static_cast<int>(call.parameters().integer("ignored_bits"))),
        x(call.operand("x").data),
        workspace(call) {
    const ShapeView axes = call.parameters().integers("axes"), loop = call.loop();
    require(axes.size() == 1 && axes[0] < 0 && -axes[0] <= std::ssize(loop), "sort along one axis");
    outer = product(loop.first(loop.size() + axes[0]));
    length = loop.end()[axes[0]];
    inner = product(loop.last(-1 - axes[0]));
    require(inner <= 1 || length <= kLongestInterleaved, "long slices must be rows");
    require(0 <= ignored_bits && ignored_bits < 8 * type.bytes, "ignored_bits is out of range");
    for (const Buffer& own : call.results("sorted")) sorted = own.data;
    for (const Buffer& own : call.operands("payload")) payload = static_cast<uint32_t*>(own.data);
    for (const Buffer& own : call.results("carried")) {
      require(payload != nullptr || length - 1 <= UINT32_MAX,
              "one device can index a sorted slice of at most 2^32 elements; shard it");
      carried = IndexArray(own, payload == nullptr ? length - 1 : 0);
    }
  }

  GPUOPS_HOST_DEVICE bool carries() const { return carried.data != nullptr; }
  bool has_work() const { return outer * length * inner > 0 && (sorted != nullptr || carries()); }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
