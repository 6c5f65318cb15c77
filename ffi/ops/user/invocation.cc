#include "ops/user/invocation.h"

#include <algorithm>

#include "runtime/error.h"

namespace gpuops::user {

Invocation::Invocation(const Call& call) : entry(call.parameters().text("entry")) {
  for (const auto some : {call.operands("operands"), call.results("results")}) {
    buffers.insert(buffers.end(), some.begin(), some.end());
  }
  // Sizes may be symbolic, so they come as the shape of an empty array.
  const ShapeView shape = call.operand("sizes").core;
  require(!shape.empty(), "the sizes are missing");
  for (const ShapeView some : {shape.subspan(1), call.parameters().integers("static")}) {
    values.insert(values.end(), some.begin(), some.end());
  }
}

Arguments as_arguments(std::span<const Buffer> buffers, ShapeView values) {
  require(buffers.size() <= kMostBuffers && values.size() <= kMostValues,
          "the kernel has too many arguments");
  Arguments arguments{};
  std::ranges::transform(buffers, arguments.data, &Buffer::data);
  std::ranges::copy(values, arguments.values);
  return arguments;
}

}  // namespace gpuops::user
