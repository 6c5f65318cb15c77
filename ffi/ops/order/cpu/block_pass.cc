#include "ops/order/cpu/block_pass.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "ops/order/cpu/reader.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

// Separate sums, which a vector can hold without changing the order of any of them.
constexpr int kSums = 16;

template <class Bits, class Key>
void offsets_as(DType type, Ordering ordering, const Key* keys, int64_t count,
                double* __restrict offsets) {
  for (int64_t i = 0; i < count; ++i) {
    const double offset = KeyCodec::value_as<Bits>(type, keys[i]) - ordering.center;
    offsets[i] = ordering.keeps(keys[i]) ? offset : 0;
  }
}

template <class Key>
void offsets_from_center(DType type, Ordering ordering, const Key* keys, int64_t count,
                         double* offsets) {
  if (type == kFloat32) return offsets_as<uint32_t>(kFloat32, ordering, keys, count, offsets);
  with_width(type, [&]<class Bits>(Bits) {
    if constexpr (sizeof(Bits) <= sizeof(Key)) {
      offsets_as<Bits>(type, ordering, keys, count, offsets);
    }
  });
}

template <class Key, class Test>
int64_t count_where(const Key* keys, int64_t count, Test test) {
  Key found = 0;
  for (int64_t i = 0; i < count; ++i) found += test(keys[i]);
  return found;
}

// Calls `visit(i)` for each key in the window. Few are, as a rule, so it looks at eight at once.
template <class Key, class Visit>
void for_each_inside(const Key* keys, int64_t count, KeyRange window, Visit visit) {
  const auto low = static_cast<Key>(window.low);
  const auto span = static_cast<Key>(window.high - window.low);
  alignas(64) uint8_t inside[kKeyBlock + 8];
  for (int64_t i = 0; i < count; ++i) inside[i] = static_cast<Key>(keys[i] - low) <= span;
  std::memset(inside + count, 0, 8);
  for (int64_t first = 0; first < count; first += 8) {
    uint64_t eight = 0;
    std::memcpy(&eight, inside + first, 8);
    for (; eight != 0; eight &= eight - 1) visit(first + std::countr_zero(eight) / 8);
  }
}

}  // namespace

// Calls `body(ordered)` with the keys in this pass's ordering.
template <class Key>
template <class Body>
void BlockPass<Key>::in_order(const Key* keys, int64_t count, Body body) const {
  if (!ordering_.by_deviation) return vectorized([&] { body(keys); });
  alignas(64) uint64_t deviations[kKeyBlock];
  for (int64_t i = 0; i < count; ++i) deviations[i] = ordering_.deviation(codec_, keys[i]);
  vectorized([&] { body(static_cast<const uint64_t*>(deviations)); });
}

template <class Key>
int64_t BlockPass<Key>::below_last_key(const Key* keys, int64_t count) const {
  const auto last = static_cast<Key>(codec_.last_key());
  int64_t found = 0;
  vectorized([&] { found = count_where(keys, count, [last](Key key) { return key != last; }); });
  return found;
}

template <class Key>
void BlockPass<Key>::add_to_bins(const Key* keys, int64_t count, const Search& search, int bin_bits,
                                 int64_t* bins) const {
  const int shift = search.shift(bin_bits);
  const KeyRange window{search.low, search.high};
  in_order(keys, count, [=](const auto* ordered) {
    for_each_inside(ordered, count, window,
                    [=](int64_t i) { ++bins[(ordered[i] - window.low) >> shift]; });
  });
}

template <class Key>
void BlockPass<Key>::add_to_sides(const Key* keys, int64_t count, const Search& search,
                                  Sides& sides) const {
  in_order(keys, count, [&]<class Ordered>(const Ordered* ordered) {
    const auto split = static_cast<Ordered>(search.high);
    Ordered before = 0;
    Ordered after = ~Ordered{0};
    for (int64_t i = 0; i < count; ++i) {
      const Ordered beyond = Ordered{0} - (ordered[i] > split);
      before = std::max<Ordered>(before, ordered[i] & ~beyond);
      after = std::min<Ordered>(after, ordered[i] | ~beyond);
    }
    sides = {std::max<uint64_t>(sides.before, before), std::min<uint64_t>(sides.after, after)};
  });
}

template <class Key>
void BlockPass<Key>::add_to_store(const Key* keys, int64_t count, KeyRange bracket,
                                  Store<Key>& store) const {
  in_order(keys, count, [&]<class Ordered>(const Ordered* ordered) {
    Store<Key> own = store;
    const auto low = static_cast<Ordered>(bracket.low);
    own.below += count_where(ordered, count, [low](Ordered key) { return key < low; });
    for_each_inside(ordered, count, bracket, [&](int64_t i) {
      if (own.inside < own.capacity) own.keys[own.inside] = keys[i];
      ++own.inside;
    });
    store = own;
  });
}

template <class Key>
Moments BlockPass<Key>::moments(const Key* keys, int64_t count) const {
  Moments total{};
  vectorized([&, ordering = ordering_] {
    alignas(64) double offsets[kKeyBlock];
    offsets_from_center(codec_.type(), ordering, keys, count, offsets);
    std::fill(offsets + count, offsets + round_up<int64_t>(count, kSums), 0);
    double sums[kSums] = {};
    double squares[kSums] = {};
    for (int64_t first = 0; first < count; first += kSums) {
      for (int i = 0; i < kSums; ++i) {
        sums[i] += offsets[first + i];
        squares[i] += offsets[first + i] * offsets[first + i];
      }
    }
    const auto low = static_cast<Key>(ordering.kept.low);
    total.below = count_where(keys, count, [low](Key key) { return key < low; });
    total.count = count_where(keys, count, [ordering](Key key) { return ordering.keeps(key); });
    for (int i = 0; i < kSums; ++i) total = total + Moments{0, 0, sums[i], squares[i]};
  });
  return total;
}

template class BlockPass<uint32_t>;
template class BlockPass<uint64_t>;

}  // namespace gpuops::cpu
