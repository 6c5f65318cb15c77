#include "common/predicate.h"

#include <algorithm>

namespace gpuops {
namespace {

// The number of leading dimensions that hold all of the bounds' variation.
size_t varying_rank(const Buffer& center, const Buffer& radius) {
  size_t rank = center.strides.size();
  while (rank > 0 && center.strides[rank - 1] == 0 && radius.strides[rank - 1] == 0) --rank;
  return rank;
}

}  // namespace

Predicate::Predicate(const Call& call)
    : Predicate(call, varying_rank(call.operand(1), call.operand(2))) {}

Predicate::Predicate(const Call& call, size_t run_rank)
    : size(product(call.frame())),
      flag_nan(call.attributes().integer("flag_nan") != 0),
      run(product(call.frame().subspan(run_rank))),
      x(call.operand(0), call.frame()),
      center(call.operand(1), call.frame().first(run_rank)),
      radius(call.operand(2), call.frame().first(run_rank)) {}

Repetition Repetition::find(ShapeView frame, std::initializer_list<const Buffer*> buffers) {
  Repetition best;
  Repetition current;
  if (product(frame) == 0) return best;
  for (size_t axis = frame.size(); axis-- > 0;) {
    current.segment *= frame[axis];
    if (std::ranges::any_of(buffers, [&](auto* buffer) { return buffer->strides[axis] != 0; })) {
      current.period = current.segment;
    }
    if (current.period > 1 && current.repeats() > best.repeats()) best = current;
  }
  return best;
}

}  // namespace gpuops
