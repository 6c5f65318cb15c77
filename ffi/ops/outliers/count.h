#pragma once

#include <cstdint>

#include "ops/outliers/predicate.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/index_array.h"
#include "runtime/padding.h"

namespace gpuops {

// The result of a count, seen as broadcast to the loop shape. A run of elements shares one counter.
struct Counters {
  IndexArray array;
  int64_t size;
  int64_t elements_each;
  Divisor run;
  Indexer indexer;  // Indexed by run.

  Counters(const Buffer& buffer, ShapeView loop, size_t run_rank)
      : array(buffer, per_counter(buffer, loop)),
        size(buffer.size()),
        elements_each(per_counter(buffer, loop)),
        run(product(loop.subspan(run_rank))),
        indexer(loop.first(run_rank), buffer.strides) {}

 private:
  static int64_t per_counter(const Buffer& buffer, ShapeView loop) {
    int64_t elements = 1;
    for (size_t axis = 0; axis < loop.size(); ++axis) {
      if (buffer.strides[axis] == 0) elements *= loop[axis];
    }
    return elements;
  }
};

// The number of elements outside center ± radius, along the dimensions that the result lacks.
struct Count {
  Predicate predicate;
  Repetition repetition;
  Padding padding;
  Counters counters;

  explicit Count(const Call& call)
      : predicate(call),
        repetition(Repetition::find(
            call.loop(), {&Operand::bound_buffer(call, "center"),
                          &Operand::bound_buffer(call, "radius"), &call.result("counts")})),
        padding(call),
        counters(call.result("counts"), call.loop(), varying_rank({&call.result("counts")})) {}

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
