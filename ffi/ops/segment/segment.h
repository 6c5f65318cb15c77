// Reduces the rows of `data` that share an id, column by column. A segment and a column make one
// *place* of the result.
#pragma once

#include <cstdint>

#include "ops/segment/reducers.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/output.h"

namespace gpuops::segment {

enum class Reduction : uint8_t { kSum, kMin, kMax };

inline constexpr Choice<Reduction> kReductions[] = {
    {"sum", Reduction::kSum}, {"min", Reduction::kMin}, {"max", Reduction::kMax}};

// Calls `body(reducer)` with the one for the call's dtypes and its parameter `reduction`.
template <class Body>
void with_reducer(const Call& call, DType type, DType result_type, Body body) {
  const Reduction reduction = call.parameters().choice("reduction", kReductions);
  with_key_type(type, [&]<class Word>(Word) {
    if (reduction != Reduction::kSum) {
      body(Extreme<Word>{KeyCodec(type), reduction == Reduction::kMin});
    } else if (type.is_float()) {
      body(FloatSum<RealOf<Word>>{{type}, result_type});
    } else {
      body(WholeSum<Word>(type));
    }
  });
}

template <class Real>
GPUOPS_HOST_DEVICE Scale<Real> scale_of(const FloatSum<Real>& sum) {
  return {{sum.type}};
}

// The buffer, as one T for each place.
template <class T>
T* table_of(const Buffer& buffer, int64_t places) {
  require(buffer.size() * buffer.type.bytes == places * static_cast<int64_t>(sizeof(T)),
          "a table has the wrong size");
  return static_cast<T*>(buffer.data);
}

// The data, and an id for each of its rows. Read as unsigned, an id from `segments` on is dropped.
struct Rows {
  const void* data;
  const void* ids;
  DType type;
  DType id_type;
  int64_t count;
  int64_t columns;
  uint32_t segments;

  explicit Rows(const Call& call)
      : data(call.operand("data").data),
        ids(call.operand("ids").data),
        type(call.operand("data").type),
        id_type(call.operand("ids").type),
        count(call.operand("ids").size()),
        columns(call.operand("data").dims.back()),
        segments(static_cast<uint32_t>(call.results()[0].dims[0])) {
    require(call.operand("data").size() == count * columns && id_type.bytes <= 4,
            "each row needs an id of up to 32 bits");
    require(count <= UINT32_MAX && call.results()[0].dims[0] <= INT32_MAX,
            "there are too many rows or segments");
  }

  GPUOPS_HOST_DEVICE int64_t places() const { return segments * columns; }

  GPUOPS_HOST_DEVICE uint32_t id(int64_t row) const {
    if (id_type.bytes == 4) return static_cast<const uint32_t*>(ids)[row];
    if (id_type.bytes == 2) return static_cast<const uint16_t*>(ids)[row];
    return static_cast<const uint8_t*>(ids)[row];
  }
};

// The result, and what a mean is divided by: a count for each segment, or for each place.
struct Results : Output {
  int64_t columns;
  const uint32_t* counts = nullptr;
  bool counts_places = false;

  explicit Results(const Call& call)
      : Output(call.result("result")), columns(call.result("result").dims.back()) {
    for (const Buffer& given : call.operands("counts")) {
      counts_places = given.dims.back() != 1;
      counts =
          table_of<uint32_t>(given, call.result("result").size() / (counts_places ? 1 : columns));
    }
  }

  GPUOPS_HOST_DEVICE uint32_t divisor(int64_t segment, int64_t column) const {
    return counts == nullptr ? 1 : counts[counts_places ? segment * columns + column : segment];
  }
};

// Finishes the totals of a table.
template <class Reducer>
struct Finisher {
  Reducer reducer;
  Results results;
  const typename Reducer::Total* totals;
  const typename Reducer::Word* scales;

  GPUOPS_KERNEL void answer(int64_t place) const {
    const int64_t segment = results.counts == nullptr ? 0 : place / results.columns;
    const uint32_t divisor = results.divisor(segment, place - segment * results.columns);
    results.store_bits(
        place, reducer.finish(totals[place], Reducer::kIsScaled ? scales[place] : 0, divisor));
  }
};

// Gives a table with a Total for each place, which devices can then combine. A sum of floats takes
// two calls: one without the operand `scales` gives those.
struct Accumulate {
  const Call& call;
  Rows rows;

  explicit Accumulate(const Call& call) : call(call), rows(call) {
    require(rows.places() < UINT32_MAX, "the result has too many elements");
  }

  // Calls `body(reducer, scales, totals)`.
  template <class Body>
  void with_tables(Body body) const {
    const auto run = [&]<class Reducer>(const Reducer& reducer,
                                        const typename Reducer::Word* scales) {
      body(reducer, scales,
           table_of<typename Reducer::Total>(call.result("totals"), rows.places()));
    };
    with_reducer(call, rows.type, rows.type, [&]<class Reducer>(const Reducer& reducer) {
      if constexpr (Reducer::kIsScaled) {
        if (call.operands("scales").empty()) return run(scale_of(reducer), nullptr);
        run(reducer, table_of<typename Reducer::Word>(call.operand("scales"), rows.places()));
      } else {
        run(reducer, nullptr);
      }
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Turns such a table into the result.
struct Finish {
  const Call& call;
  int64_t places;

  explicit Finish(const Call& call) : call(call), places(call.result("result").size()) {}

  template <class Body>
  void with_finisher(Body body) const {
    if (places == 0) return;
    const Results results(call);
    const DType type = DType::of_word(call.parameters().integer("data_type"));
    with_reducer(call, type, results.type, [&]<class Reducer>(const Reducer& reducer) {
      using Word = typename Reducer::Word;
      body(Finisher<Reducer>{
          reducer, results, table_of<typename Reducer::Total>(call.operand("totals"), places),
          Reducer::kIsScaled ? table_of<Word>(call.operand("scales"), places) : nullptr});
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// All of that in one call and with no table, by sorting the ids. It pays for wide rows.
struct SortAndReduce {
  // On a GPU, this many sorted rows make a *chunk*. A segment with more is *heavy*.
  static constexpr int kChunk = 80;

  const Call& call;
  Rows rows;

  explicit SortAndReduce(const Call& call) : call(call), rows(call) {
    require(rows.count <= INT32_MAX && rows.places() > 0, "these rows cannot be sorted");
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops::segment
