#include "ops/outliers/predicate.h"

namespace gpuops {

bool has_keys(const Call& call) {
  if (call.operands("low").empty()) return false;
  const int bytes = call.operand("x").type.bytes;
  require(call.operand("low").type.bytes == bytes && call.operand("high").type.bytes == bytes,
          "keys must have the width of x");
  return true;
}

Slicings slicings_of_bounds(const Call& call, const Buffer* result) {
  const Buffer* buffers[] = {&Operand::bound_buffer(call, center_name(call)),
                             &Operand::bound_buffer(call, radius_name(call)), result};
  return {call.loop(), std::span(buffers, result == nullptr ? 2 : 3)};
}

Predicate::Predicate(const Call& call, const Slicing& slicing)
    : size(slicing.size()),
      flag_nan(call.parameters().flag("flag_nan")),
      has_keys(gpuops::has_keys(call)),
      length(slicing.length),
      x(call.operand("x"), call.loop()),
      center(Operand::bound(call, center_name(call), slicing.kept)),
      radius(Operand::bound(call, radius_name(call), slicing.kept)) {}

}  // namespace gpuops
