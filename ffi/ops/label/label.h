// Numbers the connected objects of each image in a stack, in the order of their first pixels.
//
// A *stretch* is the pixels that are set and joined along one row. The stretches are numbered in
// the order of memory, and are the nodes of a union-find. So a root is its object's first stretch,
// and a scan over the roots numbers the objects.
#pragma once

#include <cstdint>

#include "ops/label/forest.h"
#include "ops/label/neighbors.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/index_array.h"

namespace gpuops::label {

struct Label {
  const uint8_t* mask;
  int64_t pixels;
  int64_t images;
  Divisor image_size;
  Neighbors neighbors;
  IndexArray labels;
  IndexArray counts;
  Workspace workspace;

  explicit Label(const Call& call)
      : mask(static_cast<const uint8_t*>(call.operand("mask").data)),
        pixels(call.operand("mask").size()),
        images(call.result("count").size()),
        image_size(product(call.reduced_extents())),
        neighbors(image_extents(call), call.parameters().integers("structure")),
        labels(call.result("labels"), image_size.value()),
        counts(call.result("count"), image_size.value()),
        workspace(call) {}

  // Calls `body(stretches)` with a Stretches of ids that are wide enough.
  template <class Body>
  void with_stretches(Body body) const;

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  static Shape image_extents(const Call& call) {
    Shape extents;
    for (const int64_t axis : call.parameters().integers("axes")) {
      extents.push_back(call.loop().end()[axis]);
      require(product(call.loop().last(-1 - axis)) ==
                  product(ShapeView(call.reduced_extents()).last(-1 - axis)),
              "an image's axes must come last");
    }
    return extents;
  }
};

// The steps of a call, which a back end runs in this order. One more stretch starts after the last
// pixel, so that every image has a next one.
template <class IdType>
struct Stretches {
  using Id = IdType;

  // The stretches that start in a word, and how many start before it.
  struct alignas(2 * sizeof(Id)) Starts {
    uint32_t bits;
    Id before;
  };

  Label op;
  int64_t words;
  // The most stretches that there can be.
  int64_t capacity;
  uint32_t* set;
  Starts* starts;
  Forest<Id> forest;

  explicit Stretches(const Label& call) : op(call), words(op.pixels / kWordBits + 1) {
    const int64_t row = op.neighbors.joins_rows ? op.neighbors.axes[0].period.value() : 1;
    capacity = op.pixels / row * ceil_div<int64_t>(row, 2) + 1;
    set = op.workspace.template take<uint32_t>(words);
    starts = op.workspace.template take<Starts>(words);
    forest = {op.workspace.template take<Id>(capacity)};
  }

  // 1. Packs a word, and returns where stretches start in it. `read(pixels)` gives 32 as bytes.
  template <class Read>
  GPUOPS_KERNEL uint32_t pack(int64_t word, Read read) const {
    const int64_t first = word * kWordBits;
    uint32_t bits = 0;
    uint32_t end = 0;
    if (word < words - 1) {
      const auto bytes = read(op.mask + first);
      GPUOPS_UNROLLED
      for (int i = 0; i < kWordBits / 4; ++i) bits |= bytes[i] * 0x01020408 >> 24 << 4 * i;
    } else {
      for (int i = 0; i < op.pixels - first; ++i) bits |= uint32_t{op.mask[first + i]} << i;
      end = uint32_t{1} << (op.pixels - first);
    }
    set[word] = bits;
    if (bits == 0 || !op.neighbors.joins_rows) return bits | end;
    uint32_t edges[2];
    op.neighbors.axes[0].find_edges(first, edges);
    const uint32_t previous = bits << 1 | (word > 0 && op.mask[first - 1] != 0);
    return (bits & (~previous | edges[0])) | end;
  }

  // 2. The back end sums the starts, and makes each stretch its own parent.

  GPUOPS_KERNEL Id count() const { return at(op.pixels) + 1; }

  // 3. Unites the stretches of a word with those that they touch in earlier rows.
  GPUOPS_KERNEL void join(int64_t word) const {
    const uint32_t bits = set[word];
    if (bits == 0) return;
    const Neighbors& neighbors = op.neighbors;
    const int64_t first = word * kWordBits;
    const Starts own = starts[word];
    uint32_t edges[2 * Neighbors::kMostAxes] = {};
    GPUOPS_UNROLLED
    for (int i = 0; i < Neighbors::kMostAxes; ++i) {
      if (i < neighbors.rank) neighbors.axes[i].find_edges(first, edges + size_t{2} * i);
    }
    uint32_t straight = 0;
    GPUOPS_ROLLED
    for (int i = 0; i < neighbors.link_count; ++i) {
      const Link link = neighbors.links[i];
      const int64_t other = first - link.distance;
      uint32_t touches = bits & window(other, [&](int64_t each) { return set[each]; });
      GPUOPS_UNROLLED
      for (int j = 0; j < 2 * Neighbors::kMostAxes; ++j) {
        touches &= link.crossings >> j & 1 ? ~edges[j] : ~0u;
      }
      // A straight link, here or at the next pixel, makes a slanted one needless.
      if (link.slant == 0) straight = touches;
      if (link.slant != 0) touches &= ~straight & ~(link.slant < 0 ? bits << 1 : bits >> 1);
      if (touches == 0) continue;
      // Two stretches first touch where one of them starts.
      touches &= own.bits | window(other, [&](int64_t each) { return starts[each].bits; });
      for (; touches != 0; touches &= touches - 1) {
        const int bit = lowest_bit(touches);
        forest.unite(at(own, bit), at(other + bit));
      }
    }
  }

  // 4. The back end numbers the roots, and has the other stretches inherit their numbers.

  // 5. The labels of some pixels of one word.
  template <class Index, int kCount>
  GPUOPS_KERNEL void paint(int64_t first, Index (&labels)[kCount]) const {
    const int64_t word = first / kWordBits;
    const int shift = static_cast<int>(first % kWordBits);
    const uint32_t bits = set[word] >> shift & low_bits(kCount);
    GPUOPS_UNROLLED
    for (Index& label : labels) label = 0;
    if (bits == 0) return;
    const Starts own = starts[word];
    GPUOPS_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      if (bits >> i & 1) labels[i] = static_cast<Index>(forest.number(at(own, shift + i))) + 1;
    }
    if (op.images == 1) return;
    const int64_t image = op.image_size.quotient(first);
    const int64_t rest = (image + 1) * op.image_size.value() - first;
    const Id before = objects_before(image);
    GPUOPS_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      if ((bits >> i & 1) == 0) continue;
      labels[i] -= i < rest ? before : objects_before(op.image_size.quotient(first + i));
    }
  }

  // 6. An image's count.
  GPUOPS_KERNEL void answer(int64_t image) const {
    op.counts.store(image, op.pixels == 0 ? 0 : objects_before(image + 1) - objects_before(image));
  }

 private:
  // The last stretch that starts at a pixel or before it.
  GPUOPS_KERNEL static Id at(Starts own, int bit) {
    return own.before + count_bits(own.bits << (kWordBits - 1 - bit)) - 1;
  }
  GPUOPS_KERNEL Id at(int64_t pixel) const { return at(starts[pixel >> 5], pixel & 31); }

  // The first stretch in an image or after it is a root.
  GPUOPS_KERNEL Id objects_before(int64_t image) const {
    return image == 0 ? 0 : forest.number(at(image * op.image_size.value() - 1) + 1);
  }

  // The 32 bits from any pixel on. Those before the array are 0.
  template <class WordAt>
  GPUOPS_KERNEL uint32_t window(int64_t first, WordAt word_at) const {
    const auto part = [&](int64_t word) -> uint64_t {
      return static_cast<uint64_t>(word) < static_cast<uint64_t>(words) ? word_at(word) : 0;
    };
    return static_cast<uint32_t>((part((first >> 5) + 1) << 32 | part(first >> 5)) >> (first & 31));
  }
};

template <class Body>
void Label::with_stretches(Body body) const {
  if (labels.wide || pixels >= INT32_MAX) return body(Stretches<uint64_t>(*this));
  body(Stretches<uint32_t>(*this));
}

}  // namespace gpuops::label
