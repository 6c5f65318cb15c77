// The quantiles of windows of any length along lines. Each line has been cut into overlapping
// *blocks*, which hold whole windows, and those have been sorted with their NaNs last.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <type_traits>

#include "ops/filter/statistics.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"

namespace gpuops {

struct RollingQuantile {
  // A GPU splits the nodes of this level and below in shared memory.
  static constexpr int kTileLevel = 12;

  const void* sorted;
  // Where in its block each of those has come from.
  const int32_t* order;
  DType type;
  int64_t block_count;  // Of all lines.
  int64_t blocks_per_line;
  int block_length;
  // Of a line's results. Each block has `step` of them, but for the last.
  int64_t length;
  int step;
  int window;
  // How far a window starts before its result's index in the block. The block's ends cut it short.
  int before;
  // How far its result lies from the start of a window.
  int lead;
  WindowQuantile quantile;
  void* result;
  // For a derivative: how far from each result its two elements lie, and their weights.
  int32_t* offsets = nullptr;
  void* weights = nullptr;
  Workspace workspace;

  explicit RollingQuantile(const Call& call)
      : sorted(call.operand("sorted").data),
        order(static_cast<const int32_t*>(call.operand("order").data)),
        type(call.operand("sorted").type),
        block_count(product(call.loop()) * call.operand("sorted").core[0]),
        blocks_per_line(call.operand("sorted").core[0]),
        block_length(static_cast<int>(call.operand("sorted").core[1])),
        length(call.result("rolled").core[0]),
        step(static_cast<int>(call.parameters().integer("step"))),
        window(static_cast<int>(call.parameters().integer("window"))),
        before(static_cast<int>(call.parameters().integer("before"))),
        lead(static_cast<int>(call.parameters().integer("lead"))),
        quantile(call.parameters()),
        result(call.result("rolled").data),
        workspace(call) {
    require(type.is_float() && call.operand("sorted").core[1] <= 1 << 30 && before >= 0 &&
                before < window && step <= block_length && blocks_per_line * step >= length,
            "the blocks do not fit the windows");
    for (const Buffer& own : call.results("offsets")) offsets = static_cast<int32_t*>(own.data);
    for (const Buffer& own : call.results("weights")) weights = own.data;
  }

  GPUOPS_HOST_DEVICE int first_of(int index) const { return std::max(index - before, 0); }
  GPUOPS_HOST_DEVICE int end_of(int index) const {
    return std::min(index - before + window, block_length);
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE bool is_number(int64_t block, int rank) const {
    const Bits bits = static_cast<const Bits*>(sorted)[block * block_length + rank];
    return (bits & Format<Bits>::kLowBits) <= Format<Bits>(type).largest();
  }

  // Writes a block's result of this index. Its window has `count` numbers, and `find(skipped)`
  // gives the rank in the block of the one that has so many before it.
  template <class Bits, class Find>
  GPUOPS_KERNEL void write(int64_t block, int index, int64_t offset, int count, Find find) const {
    const Format<Bits> format(type);
    const Bits* values = static_cast<const Bits*>(sorted) + block * block_length;
    const bool has_result = count >= quantile.least_count;
    const auto [skipped, weight] = quantile.among(std::max(count, 1));
    int ranks[2] = {};
    Bits bits = Format<Bits>::kLowBits;
    if (has_result) {
      ranks[0] = ranks[1] = find(skipped);
      bits = values[ranks[0]];
    }
    if (has_result && weight > 0) {
      ranks[1] = find(skipped + 1);
      bits = format.nearest(
          interpolate(format.to_double(bits), format.to_double(values[ranks[1]]), weight));
    }
    static_cast<Bits*>(result)[offset] = bits;
    if (offsets == nullptr) return;
    using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
    GPUOPS_UNROLLED
    for (int i = 0; i < 2; ++i) {
      const int position = order[block * block_length + ranks[i]];
      offsets[2 * offset + i] = has_result ? position - (index - before + lead) : 0;
      static_cast<Real*>(weights)[2 * offset + i] = has_result * (i == 0 ? 1 - weight : weight);
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
