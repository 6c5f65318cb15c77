#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "numeric/shape.h"
#include "runtime/call.h"

namespace gpuops {

// A loop shape as (outer, length, inner), where a slice runs along the middle. The `inner` slices
// that are interleaved with each other make up a *panel*.
struct Slicing {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  // The loop shape, with extent 1 along the slices. An Indexer of it takes a slice's index.
  Shape kept;

  int64_t panel() const { return length * inner; }
  int64_t size() const { return outer * panel(); }
};

// The ways to slice a loop so that each of some buffers has one element for a whole slice.
class Slicings {
 public:
  Slicings(ShapeView loop, std::span<const Buffer* const> buffers);

  // Rows, which may have only one element, unless they are short and another that is `allowed` has
  // longer slices.
  template <class Allowed>
  const Slicing& best(Allowed allowed) const {
    return *std::ranges::max_element(all_, {}, [&](const Slicing& each) {
      return each.inner == 1 || allowed(each) ? std::min(each.length, kLong) : 0;
    });
  }
  const Slicing& best() const {
    return best([](const Slicing&) { return true; });
  }

 private:
  static constexpr int64_t kLong = 256;

  std::vector<Slicing> all_;
};

}  // namespace gpuops
