#include "ops/outliers/predicate.h"

namespace gpuops {

bool has_keys(const Call& call) {
  if (!call.parameters().flag("has_keys")) return false;
  const int bytes = call.operand("x").type.bytes;
  require(call.operand("center").type.bytes == bytes && call.operand("radius").type.bytes == bytes,
          "keys must have the width of x");
  return true;
}

Slicings slicings_of_bounds(const Call& call, const Buffer* result) {
  const Buffer* buffers[] = {&Operand::bound_buffer(call, "center"),
                             &Operand::bound_buffer(call, "radius"), result};
  return {call.loop(), std::span(buffers, result == nullptr ? 2 : 3)};
}

Predicate::Predicate(const Call& call, const Slicing& slicing)
    : size(slicing.size()),
      flag_nan(call.parameters().flag("flag_nan")),
      has_keys(gpuops::has_keys(call)),
      length(slicing.length),
      x(call.operand("x"), call.loop()),
      center(Operand::bound(call, "center", slicing.kept)),
      radius(Operand::bound(call, "radius", slicing.kept)) {}

}  // namespace gpuops
