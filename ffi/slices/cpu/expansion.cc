#include "slices/cpu/expansion.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

// Shorter stretches, in bytes, take fewer stores as shuffles.
constexpr int kLongStretch = 24;

template <class Bytes>
Bytes shuffled(Bytes bytes, Bytes order) {
#ifdef __clang__
  return __builtin_shufflevector(bytes, order);
#else
  return __builtin_shuffle(bytes, order);
#endif
}

}  // namespace

Shape offsets_of(ShapeView shape, ShapeView strides) {
  Shape offsets(product(shape));
  for (int64_t axis = std::ssize(shape), inner = 1; axis-- > 0; inner *= shape[axis]) {
    for (int64_t i = inner; i < inner * shape[axis]; ++i) {
      offsets[i] = offsets[i - inner] + strides[axis];
    }
  }
  return offsets;
}

Expansion::Expansion(ShapeView shape, ShapeView strides, int bytes)
    : indexer_(shape, strides), size_(static_cast<int>(product(shape))), bytes_(bytes) {
  if (indexer_.is_identity() || size_ == 1) return;
  const bool can_fill = indexer_.step() == 0 && bytes <= 8;
  if (indexer_.stretch() * bytes < kLongStretch || !(can_fill || indexer_.step() == 1)) {
    plan_shuffles(offsets_of(shape, strides));
    return;
  }
  way_ = can_fill ? Way::kFill : Way::kCopy;
  for (int64_t i = 0; i < size_; i += std::min<int64_t>(kSlack / bytes, indexer_.stretch_from(i))) {
    moves_.push_back({static_cast<int>(indexer_.offset(i) * bytes), static_cast<int>(i * bytes)});
  }
}

// Each takes as many elements as one load brings and one store holds.
void Expansion::plan_shuffles(ShapeView offsets) {
  const int lanes = static_cast<int>(sizeof(Bytes)) / bytes_;
  for (int first = 0, end = 0; first < size_; first = end) {
    int64_t lowest = offsets[first];
    for (int64_t highest = lowest; end < std::min(first + lanes, size_); ++end) {
      highest = std::max(highest, offsets[end]);
      if (highest - std::min(lowest, offsets[end]) >= lanes) break;
      lowest = std::min(lowest, offsets[end]);
    }
    uint8_t order[sizeof(Bytes)] = {};
    for (int i = first, place = 0; i < end; ++i) {
      for (int byte = 0; byte < bytes_; ++byte)
        order[place++] = (offsets[i] - lowest) * bytes_ + byte;
    }
    moves_.push_back({static_cast<int>(lowest * bytes_), first * bytes_});
    shuffles_.push_back(std::bit_cast<Bytes>(order));
  }
}

const void* Expansion::operator()(const void* source, int count, void* space) const {
  if (changes_nothing()) return source;
  const auto end = count == size_ ? moves_.end()
                                  : std::ranges::lower_bound(moves_, count * bytes_, {}, &Move::to);
  const auto each_move = [&](auto store) {
    // Copies, so that the compiler knows that no store changes them.
    const auto* from = static_cast<const std::byte*>(source);
    auto* to = static_cast<std::byte*>(space);
    for (size_t i = 0; const Move move : std::span(moves_.begin(), end)) {
      store(i++, from + move.from, to + move.to);
    }
  };
  vectorized([&] {
    if (way_ == Way::kCopy) {
      each_move([](size_t, auto* from, auto* to) { std::memcpy(to, from, kSlack); });
    } else if (way_ == Way::kFill) {
      with_width({Kind::kUnsigned, static_cast<uint8_t>(bytes_)}, [&]<class Bits>(Bits) {
        each_move([](size_t, auto* from, auto* to) {
          const Bits element = *reinterpret_cast<const Bits*>(from);
          for (size_t i = 0; i < kSlack / sizeof(Bits); ++i)
            reinterpret_cast<Bits*>(to)[i] = element;
        });
      });
    } else {
      each_move([orders = shuffles_.data()](size_t i, auto* from, auto* to) {
        Bytes bytes;
        std::memcpy(&bytes, from, sizeof(bytes));
        bytes = shuffled(bytes, orders[i]);
        std::memcpy(to, &bytes, sizeof(bytes));
      });
    }
  });
  return space;
}

TileReader::TileReader(const TiledBuffer& source)
    : source_(source),
      expanded_(source.expansion.changes_nothing()
                    ? 0
                    : int64_t{source.expansion.size()} * source.buffer.type.bytes) {}

const void* TileReader::read(const Tile& tile, int count) {
  const auto& [buffer, origins, expansion] = source_;
  const std::byte* origin = source_.origin(tile);
  if (expansion.changes_nothing()) return origin;
  if (origin == origin_ && count <= count_) return expanded_.as();
  origin_ = origin;
  count_ = count;
  const int64_t needed = int64_t{expansion.reach(count)} * buffer.type.bytes;
  const std::byte* end = static_cast<std::byte*>(buffer.data) + buffer.size() * buffer.type.bytes;
  if (end - origin >= needed + kSlack) return expansion(origin, count, expanded_.as());
  const Scratch padded(needed);
  std::memcpy(padded.as(), origin, needed);
  return expansion(padded.as(), count, expanded_.as());
}

}  // namespace gpuops::cpu
