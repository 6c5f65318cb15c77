#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/ranks.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Makes a vector of pieces of another, whose places only the device knows. A piece goes from `from`
// to `to`, and runs on to where the next one goes. Past the source's end, it repeats the last.
struct CopyPieces {
  const void* source;
  DType type;
  int64_t source_length;
  const int64_t *from, *to;
  int64_t pieces;
  void* result;
  int64_t length;

  explicit CopyPieces(const Call& call)
      : source(call.operand("source").data),
        type(call.operand("source").type),
        source_length(call.operand("source").size()),
        from(static_cast<const int64_t*>(call.operand("starts").data)),
        to(static_cast<const int64_t*>(call.operand("places").data)),
        pieces(call.operand("places").size()),
        result(call.result("result").data),
        length(call.result("result").size()) {
    require(call.loop().empty() && pieces > 0 && source_length > 0, "there is nothing to copy");
  }

  // Goes through rising places of the result.
  class Cursor {
   public:
    GPUOPS_HOST_DEVICE explicit Cursor(const CopyPieces& op) : op_(op) {}

    GPUOPS_HOST_DEVICE int64_t source_of(int64_t place) {
      if (place >= end_) {
        const int64_t piece =
            partition_point(op_.pieces - 1, [&](int64_t i) { return op_.to[i + 1] <= place; });
        end_ = piece + 1 < op_.pieces ? op_.to[piece + 1] : op_.length;
        shift_ = op_.from[piece] - op_.to[piece];
      }
      return std::min<uint64_t>(place + shift_, op_.source_length - 1);
    }

   private:
    const CopyPieces& op_;
    int64_t end_ = 0, shift_ = 0;
  };

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
