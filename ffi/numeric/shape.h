#pragma once

#include <cstdint>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

namespace gpuops {

using Shape = std::vector<int64_t>;
using ShapeView = std::span<const int64_t>;

inline int64_t product(ShapeView extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace gpuops
