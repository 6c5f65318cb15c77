#include "slices/slicing.h"

namespace gpuops {

Slicings::Slicings(ShapeView loop, std::span<const Buffer* const> buffers) {
  const auto is_shared = [&](size_t axis) {
    return std::ranges::all_of(buffers, [&](auto* buffer) { return buffer->strides[axis] == 0; });
  };
  for (size_t end = loop.size();;) {
    size_t first = end;
    while (first > 0 && is_shared(first - 1)) --first;
    Slicing own{product(loop.first(first)),
                product(loop.subspan(first, end - first)),
                product(loop.subspan(end)),
                {loop.begin(), loop.end()}};
    std::fill(own.kept.begin() + first, own.kept.begin() + end, 1);
    if (all_.empty() || (own.length > 1 && own.size() > 0)) all_.push_back(std::move(own));
    if (first == 0) return;
    end = first - 1;
  }
}

}  // namespace gpuops
