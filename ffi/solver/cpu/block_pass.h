#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "solver/partition.h"
#include "solver/pass.h"
#include "solver/selection.h"

namespace gpuops::cpu {

// The candidates of one part of a slice. Keys beyond `capacity` are counted, but not kept.
template <class Key>
struct CandidateBuffer {
  Key* keys = nullptr;
  int64_t capacity = 0;
  int64_t size = 0;

  void add(Key key) {
    if (size < capacity) keys[size] = key;
    ++size;
  }
};

// What one part of a slice adds to the findings of a pass.
struct PartFindings {
  std::vector<int64_t> counts;
  std::vector<uint64_t> gathered;
  Sums sums;

  void reset(const Pass& pass) {
    counts.assign(pass.counts, 0);
    gathered.clear();
    sums = {};
  }
};

// What a pass does with one block of at most kKeyBlock keys.
template <class Key>
struct BlockPass {
  const KeyCodec& codec;
  const Pass& pass;
  Windows windows;
  const Partition& partition;
  PartFindings& findings;
  CandidateBuffer<Key>& candidates;

  // `weights` is null unless the statistic has some.
  void add(const Key* keys, const double* weights, int64_t count) const;

 private:
  template <class Ordered>
  void add_to_windows(const Key* keys, const Ordered* ordered, const double* weights,
                      int64_t count) const;
  void add_to_zones(const Key* keys, int64_t count) const;
  void add_to_moments(const Key* keys, int64_t count) const;
  void add_to_bound(const Key* keys, const double* weights, int64_t count) const;
  void add_to_sums(const Key* keys, const uint8_t* flags, int64_t count) const;
};

}  // namespace gpuops::cpu
