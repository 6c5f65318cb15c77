#include "ops/order/question.h"

#include <limits>

#include "runtime/error.h"

namespace gpuops {

Parameter::Parameter(const Buffer& buffer, ShapeView kept)
    : data_(buffer.data),
      type_(buffer.type),
      count_(type_.is_float() ? buffer.core_size : buffer.core_size / 2),
      indexer_(kept, buffer.strides) {
  require(type_.bytes == 4 || type_ == kFloat64, "q and sigma must be float32 or float64");
}

Question::Question(const Call& call, int64_t slice_length)
    : statistic(static_cast<Statistic>(call.attributes().integer("statistic"))),
      codec(call.operand(0).type),
      length(slice_length) {
  const Attributes& attributes = call.attributes();
  const Shape kept = call.kept_extents();
  size_t taken = 0;
  const auto next_result = [&]() -> const Buffer& {
    require(call.result(taken).size() == product(kept) * tasks_per_slice(),
            "a result does not have one number for each slice");
    return call.result(taken++);
  };
  const auto take = [&](std::initializer_list<Output*> all) {
    for (Output* answers : all) {
      const Buffer& buffer = next_result();
      *answers = {buffer.data, buffer.type};
    }
  };

  if (statistic == Statistic::kQuantile) {
    ignore_nan = attributes.integer("ignore_nan") != 0;
    method = static_cast<Method>(attributes.integer("method"));
    q = Parameter(call.operand(1), kept);
    q_divisor = static_cast<double>(attributes.integer("q_divisor"));
    with_neighbors = attributes.integer("with_neighbors") != 0;
    take({&values});
    if (with_neighbors)
      take({&lower_neighbors, &upper_neighbors, &weights, &slopes, &weight_slopes});
  } else if (statistic == Statistic::kMadStd) {
    ignore_nan = attributes.integer("ignore_nan") != 0;
    spreads_by_mad = true;
    usable = codec.between(-kInfinity, kInfinity);
    take({&values});
  } else {
    sigma_lower = Parameter(call.operand(1), kept);
    sigma_upper = Parameter(call.operand(2), kept);
    most_rounds = attributes.integer("most_rounds");
    centers_on_mean = attributes.integer("centers_on_mean") != 0;
    spreads_by_mad = attributes.integer("spreads_by_mad") != 0;
    constexpr double kLargest = std::numeric_limits<double>::max();
    usable = codec.between(-kLargest, kLargest);
    take({&lower_bounds, &upper_bounds, &means, &medians, &stds});
    counts = IndexArray(next_result(), length);
  }
}

}  // namespace gpuops
