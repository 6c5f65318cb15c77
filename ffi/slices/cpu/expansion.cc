#include "slices/cpu/expansion.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

using Bytes16 [[gnu::vector_size(16)]] = uint8_t;
using Words8 [[gnu::vector_size(32)]] = uint32_t;
using Halves32 [[gnu::vector_size(64)]] = uint16_t;

// Gives `body` a null pointer to the widest vector of such elements that one instruction shuffles.
void with_vector(int bytes, auto body) {
  const InstructionSet set = instruction_set();
  if (set == InstructionSet::kAvx512 && bytes >= 2) return body(static_cast<Halves32*>(nullptr));
  if (set == InstructionSet::kAvx2 && bytes >= 4) return body(static_cast<Words8*>(nullptr));
  body(static_cast<Bytes16*>(nullptr));
}

template <class Vector>
void shuffle(const std::byte* from, const std::byte* order, std::byte* to) {
  Vector lanes;
  Vector places;
  std::memcpy(&lanes, from, sizeof(Vector));
  std::memcpy(&places, order, sizeof(Vector));
#ifdef __clang__
  lanes = __builtin_shufflevector(lanes, places);
#else
  lanes = __builtin_shuffle(lanes, places);
#endif
  std::memcpy(to, &lanes, sizeof(Vector));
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
  with_vector(bytes, [&]<class Vector>(Vector*) {
    // A shuffle fills a store from several stretches.
    const bool are_short = indexer_.stretch() * bytes < static_cast<int>(sizeof(Vector));
    if (are_short || !(can_fill || indexer_.step() == 1)) {
      plan_shuffles<Vector>(offsets_of(shape, strides));
    }
  });
  if (!moves_.empty()) return;
  way_ = can_fill ? Way::kFill : Way::kCopy;
  for (int64_t i = 0; i < size_; i += std::min<int64_t>(kSlack / bytes, indexer_.stretch_from(i))) {
    moves_.push_back({static_cast<int>(indexer_.offset(i) * bytes), static_cast<int>(i * bytes)});
  }
}

// Each takes as many elements as one load brings and one store holds.
template <class Vector>
void Expansion::plan_shuffles(ShapeView offsets) {
  const int fitting = static_cast<int>(sizeof(Vector)) / bytes_;
  for (int first = 0, end = 0; first < size_; first = end) {
    int64_t lowest = offsets[first];
    for (int64_t highest = lowest; end < std::min(first + fitting, size_); ++end) {
      highest = std::max(highest, offsets[end]);
      if (highest - std::min(lowest, offsets[end]) >= fitting) break;
      lowest = std::min(lowest, offsets[end]);
    }
    moves_.push_back({static_cast<int>(lowest * bytes_), first * bytes_});
  }
  using Lane = std::remove_cvref_t<decltype(Vector{}[0])>;
  const int lanes = bytes_ / static_cast<int>(sizeof(Lane));
  orders_ = Scratch(std::ssize(moves_) * sizeof(Vector));
  std::memset(orders_.as(), 0, moves_.size() * sizeof(Vector));
  for (int index = std::ssize(moves_), end = size_; index-- > 0;) {
    const int first = moves_[index].to / bytes_;
    const int lowest = moves_[index].from / bytes_;
    auto* order = reinterpret_cast<Lane*>(orders_.as() + index * sizeof(Vector));
    for (const int64_t offset : offsets.subspan(first, end - first)) {
      for (int lane = 0; lane < lanes; ++lane) *order++ = (offset - lowest) * lanes + lane;
    }
    end = first;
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
      with_vector(bytes_, [&]<class Vector>(Vector*) {
        each_move([orders = orders_.as()](size_t i, auto* from, auto* to) {
          shuffle<Vector>(from, orders + i * sizeof(Vector), to);
        });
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
