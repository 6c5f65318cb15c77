#pragma once

#include <cstdint>

#include "numeric/ranks.h"
#include "ops/histogram/binning.h"
#include "ops/histogram/edges.h"
#include "ops/histogram/extremes.h"
#include "runtime/backends.h"
#include "runtime/workspace.h"
#include "slices/index_array.h"
#include "slices/slices.h"

namespace gpuops {

// Turns each slice's edges into a Binning, an edge at a time.
struct BinMaker {
  DType type;  // Of the elements' values.
  int bins;
  Edges edges;

  // Its way may yet have to change to a search.
  template <class Key>
  GPUOPS_KERNEL Binning<Key> binning(int64_t slice, bool is_too_fine) const {
    using Real = typename Guess<Key>::Real;
    using Way = typename Binning<Key>::Way;
    if (!edges.exist()) {
      const Key zero = type.kind == Kind::kSigned ? Key{1} << (8 * type.bytes - 1) : 0;
      return {Way::kByOffset, false, bins, bins + 1, zero, {}};
    }
    const auto at = [&](int index) { return edges.at(slice, index, is_too_fine); };
    const Number first = at(0);
    const Number last = at(bins);
    const KeyRange counted = keys_between(type, first, last);
    int last_slot = bins + 1;
    if (is_empty(counted) || !(first.to_double() <= last.to_double())) {
      last_slot = 0;
    } else if (counted.high == ~Key{0}) {
      last_slot = partition_point(
          bins, [&](int bin) { return !is_empty(keys_between(type, at(bin), last)); });
    }
    const auto scale = static_cast<Real>(bins / (last.to_double() - first.to_double()));
    // An infinite element times 0 would be NaN.
    return {bins <= kMostGuessed && scale > 0 ? Way::kByGuess : Way::kBySearch,
            is_too_fine,
            bins,
            last_slot,
            0,
            {static_cast<Real>(first.to_double()), scale, 0, static_cast<Real>(bins)}};
  }

  // Writes one edge and its key, and returns whether the guess is right for it.
  template <class Key>
  GPUOPS_KERNEL bool add_edge(int64_t slice, int index, const Binning<Key>& binning,
                              Key* starts) const {
    const auto at = [&](int own) { return edges.at(slice, own, binning.is_too_fine); };
    const Number edge = at(index);
    edges.answer(slice, index, edge);
    const Number last = at(bins);
    const KeyRange from_edge = keys_between(type, edge, last);
    if (index < bins && !is_empty(from_edge)) {
      starts[index] = static_cast<Key>(from_edge.low);
    } else {
      const auto high = static_cast<Key>(keys_between(type, at(0), last).high);
      starts[index] = high + (high != ~Key{0});
    }
    return binning.guess(static_cast<typename Guess<Key>::Real>(edge.to_double())) == index;
  }

 private:
  static constexpr int kMostGuessed = 1 << 22;

  GPUOPS_OUTLINED static KeyRange keys_between(DType type, Number lower, Number upper) {
    return with_width(type, [&]<class Bits>(Bits) -> KeyRange {
      const Interval<Bits> keys = interval_between(Format<Bits>(type), lower, upper);
      return {keys.low, keys.high};
    });
  }
};

// Counts the elements of each slice in bins. With no edges, each integer from 0 on has a bin. In
// place of the counts it may give each element's bin, which read as unsigned is too high for none.
struct Histogram {
  static constexpr int64_t kMostBins = int64_t{1} << 30;
  // The workspace holds so much for each slice, and a key for each edge.
  static constexpr int64_t kBinningBytes = sizeof(Binning<uint64_t>);

  Slices slices;
  BinMaker maker;
  IndexArray counts;
  const Buffer* numbers = nullptr;
  Workspace workspace;

  explicit Histogram(const Call& call)
      : slices(counted_slices(call)),
        maker{slices.codec.type(), bins_of(call), Edges(call, slices.codec, bins_of(call))},
        workspace(call) {
    if (call.results("counts").empty()) {
      numbers = &call.result("numbers");
      require(numbers->size() == slices.count * slices.length && !slices.where.exists &&
                  numbers->type.bytes == (maker.bins < UINT16_MAX ? 2 : 4),
              "each element needs a number");
    } else {
      counts = IndexArray(call.result("counts"), slices.length);
      require(call.result("counts").size() == slices.count * maker.bins, "each bin needs a count");
    }
    require(maker.edges.exist() || !maker.type.is_float(), "a bincount needs integers");
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  static int bins_of(const Call& call) {
    const int64_t bins = call.results("counts").empty() ? call.parameters().integer("bins")
                                                        : call.result("counts").core_size();
    require(bins <= kMostBins, "there are too many bins");
    return static_cast<int>(bins);
  }
};

// The Binning and the table of each slice, in a Histogram's workspace.
template <class Key>
struct BinTables {
  int64_t length;
  Binning<Key>* binnings;
  Key* keys;

  explicit BinTables(const Histogram& op) : length(op.maker.edges.exist() ? op.maker.bins + 1 : 0) {
    Workspace workspace = op.workspace;
    binnings = workspace.take<Binning<Key>>(op.slices.count);
    keys = workspace.take<Key>(op.slices.count * length);
  }

  GPUOPS_HOST_DEVICE Key* starts(int64_t slice) const { return keys + slice * length; }
};

}  // namespace gpuops
