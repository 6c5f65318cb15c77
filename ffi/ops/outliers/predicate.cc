#include "ops/outliers/predicate.h"

#include <algorithm>

namespace gpuops {
namespace {

bool any_moves(std::initializer_list<const Buffer*> buffers, size_t axis) {
  return std::ranges::any_of(buffers, [&](auto* buffer) { return buffer->strides[axis] != 0; });
}

}  // namespace

size_t varying_rank(std::initializer_list<const Buffer*> buffers) {
  size_t rank = (*buffers.begin())->strides.size();
  while (rank > 0 && !any_moves(buffers, rank - 1)) --rank;
  return rank;
}

Predicate::Predicate(const Call& call)
    : Predicate(call, varying_rank({&Operand::bound_buffer(call, "center"),
                                    &Operand::bound_buffer(call, "radius")})) {}

Predicate::Predicate(const Call& call, size_t run_rank)
    : size(product(call.loop())),
      flag_nan(call.parameters().flag("flag_nan")),
      run(product(call.loop().subspan(run_rank))),
      x(call.operand("x"), call.loop()),
      center(Operand::bound(call, "center", call.loop().first(run_rank))),
      radius(Operand::bound(call, "radius", call.loop().first(run_rank))) {}

Repetition Repetition::find(ShapeView loop, std::initializer_list<const Buffer*> buffers) {
  Repetition best;
  Repetition current;
  if (product(loop) == 0) return best;
  for (size_t axis = loop.size(); axis-- > 0;) {
    current.segment *= loop[axis];
    if (any_moves(buffers, axis)) current.period = current.segment;
    if (current.period > 1 && current.repeats() > best.repeats()) best = current;
  }
  return best;
}

}  // namespace gpuops
