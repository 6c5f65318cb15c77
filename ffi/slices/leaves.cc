#include "slices/leaves.h"

#include "runtime/error.h"

namespace gpuops {

LeafList::LeafList(const Call& call, int64_t chunk_size, bool in_bytes) {
  const ShapeView loop = call.loop();
  const auto buffers = call.operands("leaves");
  const auto wheres = call.operands("wheres");
  require(loop.size() <= Leaves::kMostMaps, "vmap is nested more than 16 deep");
  require(wheres.empty() || wheres.size() == buffers.size(), "each leaf needs a `where`");
  for (size_t axis = loop.size(); axis-- > 0;)
    leaves_.extents[leaves_.rank++] = Divisor(loop[axis]);
  table_.reserve(buffers.size());
  for (const Buffer& buffer : buffers) {
    const int64_t size = buffer.core_size();
    Leaf leaf{static_cast<const std::byte*>(buffer.data),
              nullptr,
              nullptr,
              size,
              leaves_.chunks,
              buffer.type,
              0};
    for (const int64_t stride : buffer.strides) leaf.mapped = leaf.mapped << 1 | (stride != 0);
    // An empty one stands for none.
    if (!wheres.empty() && wheres[table_.size()].size() != 0) {
      require(wheres[table_.size()].size() == size, "a `where` does not fit its leaf");
      leaf.where = static_cast<const uint8_t*>(wheres[table_.size()].data);
    }
    table_.push_back(leaf);
    leaves_.chunks += ceil_div(in_bytes ? size * buffer.type.bytes : size, chunk_size);
    elements_ += size;
  }
  leaves_.table = table_.data();
  leaves_.count = static_cast<int>(table_.size());
  for (const Buffer& counted : call.operands("counted")) {
    require(counted.size() == leaves_.count, "`counted` must have a flag for each leaf");
    leaves_.counted = static_cast<const uint8_t*>(counted.data);
  }
}

void LeafList::add_masks(std::span<const Buffer> masks, int64_t batch_size) {
  require(masks.empty() || masks.size() == table_.size(), "each leaf needs a mask");
  for (size_t i = 0; i < masks.size(); ++i) {
    require(masks[i].size() == batch_size * table_[i].size, "a mask does not fit its leaf");
    table_[i].mask = static_cast<uint8_t*>(masks[i].data);
  }
}

}  // namespace gpuops
