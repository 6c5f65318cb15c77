// What a pass does with one block of at most kKeyBlock keys.
#pragma once

#include <cstdint>

#include "ops/order/moments.h"
#include "ops/order/ordering.h"
#include "ops/order/search.h"

namespace gpuops::cpu {

// The keys on either side of a search's split.
struct Sides {
  uint64_t before = 0;
  uint64_t after = ~uint64_t{0};
};

// The counts of one part of a slice for one bracket. Keys beyond `capacity` are not stored.
template <class Key>
struct Store {
  Key* keys = nullptr;
  int64_t capacity = 0;
  int64_t below = 0;
  int64_t inside = 0;
};

template <class Key>
class BlockPass {
 public:
  BlockPass(const KeyCodec& codec, const Ordering& ordering) : codec_(codec), ordering_(ordering) {}

  int64_t below_last_key(const Key* keys, int64_t count) const;
  void add_to_bins(const Key* keys, int64_t count, const Search& search, int bin_bits,
                   int64_t* bins) const;
  void add_to_sides(const Key* keys, int64_t count, const Search& search, Sides& sides) const;
  void add_to_store(const Key* keys, int64_t count, KeyRange bracket, Store<Key>& store) const;
  Moments moments(const Key* keys, int64_t count) const;

 private:
  template <class Body>
  void in_order(const Key* keys, int64_t count, Body body) const;

  KeyCodec codec_;
  Ordering ordering_;
};

}  // namespace gpuops::cpu
