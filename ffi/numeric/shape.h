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

// Those of a row-major array, with 0 for an extent of 1, so that it broadcasts.
inline Shape dense_strides(ShapeView extents) {
  Shape strides(extents.size());
  int64_t inner = 1;
  for (size_t axis = extents.size(); axis-- > 0; inner *= extents[axis]) {
    strides[axis] = extents[axis] == 1 ? 0 : inner;
  }
  return strides;
}

}  // namespace gpuops
