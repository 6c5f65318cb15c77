// A union-find that any number of threads may use at once. A node's parent is never greater than
// the node, so each tree's root is its least node, in whatever order the threads run.
#pragma once

#include <atomic>
#include <cstdint>

#include "numeric/portable.h"

#ifdef __CUDACC__
#include <cuda/atomic>
#endif

namespace gpuops::label {

// A node is an unsigned Id, which leaves the top bit free.
template <class Id>
struct Forest {
  // Marks a parent that has been replaced by its tree's number.
  static constexpr Id kNumbered = Id{1} << (8 * sizeof(Id) - 1);

  Id* parents;

  // A former parent is still an ancestor, so a cache's stale copy does no harm.
  GPUOPS_KERNEL Id root(Id node) const {
    for (Id parent = cached(node); parent != node;) {
      const Id grandparent = cached(parent);
      if (grandparent != parent) store(node, grandparent);
      node = parent, parent = grandparent;
    }
    return node;
  }

  GPUOPS_KERNEL void unite(Id a, Id b) const {
    // Most nodes are still roots when they are first united, and need no search.
    while (a != b) {
      const Id greater = a < b ? b : a, lesser = a < b ? a : b;
      const Id parent = adopt(greater, lesser);
      if (parent == greater) return;
      a = root(parent), b = root(lesser);
    }
  }

  GPUOPS_KERNEL void set_number(Id root, Id number) const { store(root, kNumbered | number); }
  GPUOPS_KERNEL Id number(Id node) const { return parents[node] - kNumbered; }

  // Gives a node its root's number, and waits for that if need be. Each thread's jumps shorten the
  // others' paths, so a chain takes a logarithmic time.
  GPUOPS_KERNEL void inherit_number(Id node, Id parent) const {
    Id above = cached(parent);
    for (; above < kNumbered; above = current(above)) store(node, above);
    store(node, above);
  }

 private:
#ifdef __CUDACC__
  template <auto kScope = ::cuda::thread_scope_device>
  using Atomic = ::cuda::atomic_ref<Id, kScope>;
  using Cached = Atomic<::cuda::thread_scope_block>;
  static constexpr auto kRelaxed = ::cuda::memory_order_relaxed;
#else
  template <class = void>
  using Atomic = std::atomic_ref<Id>;
  using Cached = Atomic<>;
  static constexpr auto kRelaxed = std::memory_order_relaxed;
#endif

  GPUOPS_KERNEL Id cached(Id node) const { return Cached(parents[node]).load(kRelaxed); }
  GPUOPS_KERNEL Id current(Id node) const { return Atomic<>(parents[node]).load(kRelaxed); }
  GPUOPS_KERNEL void store(Id node, Id parent) const {
    Atomic<>(parents[node]).store(parent, kRelaxed);
  }

  // Gives the node this parent if it is a root. Returns the parent that it had.
  GPUOPS_KERNEL Id adopt(Id node, Id parent) const {
    Id found = node;
    Atomic<>(parents[node]).compare_exchange_strong(found, parent, kRelaxed);
    return found;
  }
};

}  // namespace gpuops::label
