#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "numeric/interval.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/index_array.h"
#include "slices/leaves.h"
#include "slices/operand.h"

namespace gpuops {

inline constexpr int64_t kChunkBytes = int64_t{1} << 16;

// A center or a radius, for all leaves or for each. As words, each leaf's has a dtype of its own.
class LeafBound {
 public:
  LeafBound(const Call& call, const std::string& name)
      : LeafBound(Operand::bound_buffer(call, name), call) {}

  GPUOPS_HOST_DEVICE Number number(int64_t batch_index, int64_t leaf) const {
    const int64_t offset = operand_.indexer.offset(batch_index) + leaf * stride_;
    return is_words_ ? Number::of_words(operand_.elements<uint32_t>() + offset)
                     : Number::at(operand_.data, operand_.type, offset);
  }

 private:
  LeafBound(const Buffer& buffer, const Call& call)
      : operand_(buffer, call.loop()), is_words_(buffer.core.size() == 2) {
    require(!buffer.core.empty() &&
                (buffer.core[0] == 1 || buffer.core[0] == std::ssize(call.operands("leaves"))) &&
                (!is_words_ || (buffer.core[1] == 3 && buffer.type.bytes == 4)),
            "a bound must have one number, or one for each leaf");
    if (buffer.core[0] > 1) stride_ = is_words_ ? 3 : 1;
  }

  Operand operand_;
  bool is_words_;
  int stride_ = 0;
};

// What the leaves have in common.
struct TreeQuery {
  Leaves leaves;
  LeafBound center;
  LeafBound radius;
  bool flag_nan;
  IndexArray counts = {};

  template <class Bits>
  GPUOPS_HOST_DEVICE Interval<Bits> interval(DType type, int index, int64_t batch_index) const {
    return interval_around(Format<Bits>(type), center.number(batch_index, index),
                           radius.number(batch_index, index), flag_nan);
  }

  // The elements of one chunk.
  GPUOPS_HOST_DEVICE Row chunk(const Leaf& leaf, int index, int64_t batch_index,
                               int64_t chunk) const {
    Row row = leaves.row(leaf, index, batch_index);
    const int length = int{kChunkBytes} / leaf.type.bytes;
    const int64_t start = (chunk - leaf.first_chunk) * length;
    row.data += start * leaf.type.bytes;
    if (row.where != nullptr) row.where += start;
    row.length = std::min<int64_t>(length, std::max<int64_t>(row.length - start, 0));
    return row;
  }
};

// The number of elements outside center ± radius in each leaf.
struct TreeCount {
  LeafList list;
  TreeQuery query;
  int64_t batch_size;

  explicit TreeCount(const Call& call)
      : list(call, kChunkBytes, true),
        query{
            list.on_host(), {call, "center"}, {call, "radius"}, call.parameters().flag("flag_nan")},
        batch_size(product(call.loop())) {
    require(call.result("counts").size() == batch_size * query.leaves.count,
            "each leaf needs one count");
    int64_t largest = 0;
    for (const Buffer& leaf : call.operands("leaves"))
      largest = std::max(largest, leaf.core_size());
    query.counts = IndexArray(call.result("counts"), largest);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
