// Lays a broadcast array's elements out as a tile has them, a vector at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "numeric/indexer.h"
#include "numeric/shape.h"
#include "runtime/call.h"
#include "slices/cpu/tiling.h"

namespace gpuops::cpu {

// An expansion may read and write so many bytes too far.
inline constexpr int kSlack = 64;

// Uninitialized memory, with slack.
class Scratch {
 public:
  explicit Scratch(int64_t bytes)
      : lines_(bytes == 0 ? nullptr : new Line[ceil_div<int64_t>(bytes, kSlack) + 1]) {}

  template <class Element = std::byte>
  Element* as() const {
    return reinterpret_cast<Element*>(lines_.get());
  }

 private:
  struct alignas(kSlack) Line {
    std::byte bytes[kSlack];
  };

  std::unique_ptr<Line[]> lines_;
};

// The offset of each element of `shape`, in row-major order.
Shape offsets_of(ShapeView shape, ShapeView strides);

class Expansion {
 public:
  // An element has a power of two of bytes, up to 16.
  Expansion(ShapeView shape, ShapeView strides, int bytes);

  const Indexer& indexer() const { return indexer_; }
  int size() const { return size_; }
  // How much of the source the first `count` elements reach, if they are whole rows of the shape.
  int reach(int count) const { return static_cast<int>(indexer_.offset(count - 1)) + 1; }
  bool changes_nothing() const { return moves_.empty(); }

  // Returns the first `count` elements, which are in `space` unless nothing changes.
  const void* operator()(const void* source, int count, void* space) const;

 private:
  enum class Way : uint8_t { kCopy, kFill, kShuffle };

  // One store. The next overwrites what this one has too much.
  struct Move {
    int from;
    int to;
  };

  template <class Vector>
  void plan_shuffles(ShapeView offsets);

  Indexer indexer_;
  int size_;
  int bytes_;
  Way way_ = Way::kShuffle;
  std::vector<Move> moves_;
  // A vector for each shuffle.
  Scratch orders_{0};
};

// Where a buffer's elements lie for each tile.
struct TiledBuffer {
  const Buffer& buffer;
  Indexer origins;
  Expansion expansion;

  // `shape` is a tile's, but may have 1 wherever the buffer is broadcast.
  TiledBuffer(const Buffer& buffer, const Tiling& tiling, ShapeView shape)
      : buffer(buffer),
        origins(tiling.origins(buffer.strides)),
        expansion(shape, buffer.strides, buffer.type.bytes) {}

  std::byte* origin(const Tile& tile) const {
    return static_cast<std::byte*>(buffer.data) + origins.offset(tile.index) * buffer.type.bytes;
  }
};

// One thread's copy of a buffer's elements, which lasts while its tiles meet the same ones.
class TileReader {
 public:
  explicit TileReader(const TiledBuffer& source);

  const void* read(const Tile& tile, int count);

 private:
  const TiledBuffer& source_;
  Scratch expanded_;
  const std::byte* origin_ = nullptr;
  int count_ = 0;
};

}  // namespace gpuops::cpu
