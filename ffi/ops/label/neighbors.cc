#include "ops/label/neighbors.h"

#include "runtime/error.h"

namespace gpuops::label {

Neighbors::Neighbors(ShapeView extents, ShapeView structure)
    : rank(static_cast<int>(extents.size())) {
  require(rank <= kMostAxes && std::ssize(structure) == product(Shape(rank, 3)),
          "the structure must have 3 steps along each of up to 3 axes");
  for (int i = 0; i < rank; ++i) {
    axes[i].stride = product(extents.last(i));
    axes[i].period = Divisor(product(extents.last(i + 1)));
  }
  // The structure is symmetric, so the steps before its middle will do.
  const int middle = static_cast<int>(structure.size() / 2);
  joins_rows = rank > 0 && structure[middle - 1] != 0;
  for (int straight = 1; straight < middle; straight += 3) {
    for (const int slant : {0, -1, 1}) {
      if (structure[straight + slant] == 0) continue;
      Link& link = links[link_count++];
      link.slant = joins_rows && structure[straight] != 0 ? slant : 0;
      for (int i = 0, digits = straight + slant; i < rank; ++i, digits /= 3) {
        const int step = digits % 3 - 1;
        link.distance -= step * axes[i].stride;
        link.crossings |= (step != 0) << (2 * i + (step > 0));
      }
    }
  }
}

}  // namespace gpuops::label
