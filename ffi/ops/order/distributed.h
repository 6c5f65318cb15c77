// The steps of Statistics on slices that are spread over devices.
// jax_gpuops/_ops/order/statistics.py calls Tally and Advance in a loop, with an all-reduce between
// them.
#pragma once

#include <cstdint>

#include "ops/order/distributed_state.h"
#include "ops/order/slices.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/shard.h"

namespace gpuops {

// One pass over this device's part of each slice. The operands are x and the relays.
struct RelayPass {
  Slices slices;
  const Relay* relays;
  Indexer relay_of_slice;  // In bytes.
  int64_t tasks_per_slice;

  explicit RelayPass(const Call& call)
      : slices(call),
        relays(static_cast<const Relay*>(call.operand(1).data)),
        relay_of_slice(call.kept_extents(), call.operand(1).strides),
        tasks_per_slice(call.operand(1).tail / sizeof(Relay)) {
    require(call.operand(1).type.bytes == 1 && tasks_per_slice > 0, "the relays must be bytes");
  }

  GPUOPS_SHARED const Relay& relay(int64_t slice, int64_t index) const {
    return relays[relay_of_slice.offset(slice) / sizeof(Relay) + index];
  }
};

// What each relay wants to know, written to the first of its slice's cells. The others are zero.
struct Tally : RelayPass {
  static constexpr const char* kName = "statistics_tally";

  Shard shard;
  TallyShape shape;
  double* tallies;
  int64_t tally_bytes;
  Indexer tally_of_slice;

  explicit Tally(const Call& call)
      : RelayPass(call),
        shard(call),
        shape{static_cast<int>(call.attributes().integer("bin_bits"))},
        tallies(static_cast<double*>(call.result(0).data)),
        tally_bytes(call.result(0).size() * sizeof(double)),
        tally_of_slice(call.kept_extents(), call.result(0).strides) {
    require(shape.bin_bits >= 2 && shape.bin_bits <= kMostBinBits &&
                call.result(0).type == kFloat64 &&
                call.result(0).tail == tasks_per_slice * shape.words(),
            "the tallies do not fit the relays");
  }

  static constexpr int kMostBinBits = 11;

  GPUOPS_SHARED double* tally(int64_t slice, int64_t index) const {
    return tallies + tally_of_slice.offset(slice) + index * shape.words();
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// The mask of a sigma clip whose relays are done.
struct ClipMask : RelayPass {
  static constexpr const char* kName = "statistics_mask";

  uint8_t* mask;

  explicit ClipMask(const Call& call)
      : RelayPass(call), mask(static_cast<uint8_t*>(call.result(0).data)) {
    require(call.result(0).size() == product(call.frame()), "the mask must have the frame's shape");
  }

  GPUOPS_SHARED KeyRange kept(int64_t slice) const { return relay(slice, 0).view().kept; }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Moves each relay on. The last operands are the relays and their summed tallies, and the last
// results the new relays and whether each has more to do.
struct Advance {
  static constexpr const char* kName = "statistics_advance";

  Question question;
  TallyShape shape;
  int64_t tasks;
  const Relay* before;
  const double* tallies;
  Relay* after;
  uint8_t* busy;

  explicit Advance(const Call& call)
      : question(call, call.attributes().integer("length")),
        shape{static_cast<int>(call.attributes().integer("bin_bits"))},
        tasks(product(call.frame()) * question.tasks_per_slice()),
        before(checked<Relay>(call.operand(call.operands().size() - 2), 1)),
        tallies(checked<double>(call.operands().back(), shape.words())),
        after(checked<Relay>(call.result(call.results().size() - 2), 1)),
        busy(checked<uint8_t>(call.results().back(), 1)) {}

  GPUOPS_SHARED void advance(int64_t task) const {
    Relay relay = before[task];
    relay.advance(question, task, shape, tallies + task * shape.words());
    after[task] = relay;
    busy[task] = !relay.is_done();
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  template <class T>
  T* checked(const Buffer& buffer, int64_t per_task) const {
    require(buffer.size() * buffer.type.bytes == tasks * per_task * static_cast<int64_t>(sizeof(T)),
            "a buffer does not fit the relays");
    return static_cast<T*>(buffer.data);
  }
};

}  // namespace gpuops
