// Merges the objects that devices have labelled apart (_ops/label/borders.py). All their objects
// have a *provisional* label, in the order of their first pixels in the whole image.
#pragma once

#include <cstdint>

#include "numeric/ranks.h"
#include "ops/label/forest.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/index_array.h"

namespace gpuops::label {

// An operand or result with a list of integers for each image.
struct Lists {
  IndexArray all;
  int64_t length;

  explicit Lists(const Buffer& buffer) : all(buffer, 0), length(buffer.core_size()) {}

  GPUOPS_HOST_DEVICE int64_t at(int64_t image, int64_t index) const {
    return all.load(image * length + index);
  }

  // In a sorted list.
  GPUOPS_HOST_DEVICE int64_t count_below(int64_t image, int64_t value) const {
    return partition_point(length, [&](int64_t index) { return at(image, index) < value; });
  }
};

// Takes a sorted list of labels, and pairs of them that touch. For each place in the list, it gives
// the first place of the least label that is connected to it. A label's later places, and the
// background's, are connected to nothing.
struct ConnectLabels {
  Lists nodes, first, second, roots;
  int64_t images;
  Forest<uint64_t> forest;

  explicit ConnectLabels(const Call& call)
      : nodes(call.operand("nodes")),
        first(call.operand("first")),
        second(call.operand("second")),
        roots(call.result("roots")),
        images(product(call.loop())),
        forest{Workspace(call).take<uint64_t>(images * nodes.length)} {}

  // Calls `each(step, count)`, which must call `step.answer(index)` for every index.
  template <class Each>
  void with_steps(Each each) const;

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

struct Plant : ConnectLabels {
  GPUOPS_KERNEL void answer(int64_t node) const { forest.parents[node] = node; }
};

struct Unite : ConnectLabels {
  GPUOPS_KERNEL void answer(int64_t pair) const {
    const int64_t a = first.all.load(pair), b = second.all.load(pair);
    if (a == 0 || b == 0) return;
    const int64_t image = pair / first.length, start = image * nodes.length;
    const bool is_first = pair == image * first.length;
    if (!is_first && a == first.all.load(pair - 1) && b == second.all.load(pair - 1)) return;
    forest.unite(start + nodes.count_below(image, a), start + nodes.count_below(image, b));
  }
};

struct FindRoots : ConnectLabels {
  GPUOPS_KERNEL void answer(int64_t node) const {
    roots.all.store(node, static_cast<int64_t>(forest.root(node)) % nodes.length);
  }
};

template <class Each>
void ConnectLabels::with_steps(Each each) const {
  each(Plant{*this}, images * nodes.length);
  each(Unite{*this}, images * first.length);
  each(FindRoots{*this}, images * nodes.length);
}

// Turns a device's own labels into the final ones, by way of a table.
struct Relabel {
  Lists labels;
  // The labels up to each of `ends` become provisional by adding its shift.
  Lists ends, shifts;
  // For each place in ConnectLabels' list, its final label, and how many labels up to it have
  // merged into lesser ones.
  Lists nodes, finals, merged;
  Lists table;
  IndexArray result;
  int64_t size;

  explicit Relabel(const Call& call)
      : labels(call.operand("labels")),
        ends(call.operand("ends")),
        shifts(call.operand("shifts")),
        nodes(call.operand("nodes")),
        finals(call.operand("finals")),
        merged(call.operand("merged")),
        table(call.result("table")),
        result(call.result("relabelled"), 0),
        size(call.operand("labels").size()) {
    require(ends.length > 0, "the labels must have an end");
  }

  template <class Each>
  void with_steps(Each each) const;

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

struct FillTable : Relabel {
  GPUOPS_KERNEL void answer(int64_t slot) const {
    const int64_t image = slot / table.length, own = slot - image * table.length + 1;
    if (own > ends.at(image, ends.length - 1)) return;
    const int64_t label = own + shifts.at(image, ends.count_below(image, own));
    const int64_t place = nodes.count_below(image, label);
    const bool is_node = place < nodes.length && nodes.at(image, place) == label;
    const int64_t skipped = place == 0 ? 0 : merged.at(image, place - 1);
    table.all.store(slot, is_node ? finals.at(image, place) : label - skipped);
  }
};

struct LookUp : Relabel {
  GPUOPS_KERNEL void answer(int64_t pixel) const {
    const int64_t own = labels.all.load(pixel);
    result.store(pixel, own == 0 ? 0 : table.at(pixel / labels.length, own - 1));
  }
};

template <class Each>
void Relabel::with_steps(Each each) const {
  each(FillTable{*this}, size);
  each(LookUp{*this}, size);
}

}  // namespace gpuops::label
