#pragma once

#include <cstdint>

#include "numeric/interval.h"
#include "numeric/ranks.h"
#include "numeric/sort_order.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "slices/index_array.h"
#include "slices/operand.h"

namespace gpuops {

// For each query, how many elements of a sorted table come before it, or with `right` not after it.
struct Search {
  static constexpr int kSampled = 16;

  Operand tables, queries;
  // If there are any: the last of each kSampled elements. Side by side, they stay in a cache.
  const void* samples = nullptr;
  Indexer of_slice = {{}, {}};
  int64_t length;
  bool right;
  int64_t slices;
  Divisor per_slice;
  int64_t size;
  IndexArray places;

  explicit Search(const Call& call)
      : tables(call.operand("table"), call.loop()),
        queries(call.operand("queries"), call.loop()),
        length(call.operand("table").core_size()),
        right(call.parameters().flag("right")),
        slices(product(call.loop())),
        per_slice(call.operand("queries").core_size()),
        size(call.result("places").size()),
        places(call.result("places"), length) {
    for (const Buffer& own : call.operands("samples")) {
      require(own.core_size() == length / kSampled, "the samples do not fit the table");
      samples = own.data, of_slice = Indexer(call.loop(), own.strides);
    }
  }

  // Some queries of one slice. They go down together, so that their loads overlap.
  template <class Bits, int kCount>
  struct Descent {
    // The greatest key that comes before each, unless none does.
    Bits limits[kCount];
    bool is_first[kCount];
    int64_t places[kCount] = {};

    // Takes every `step`-th from `first` on. Those from `end` on repeat the first.
    GPUOPS_HOST_DEVICE Descent(const Search& op, const SortOrder<Bits>& order, int64_t slice,
                               int64_t first, int64_t step, int64_t end) {
      const Bits* own = op.queries.elements<Bits>() + op.queries.indexer.offset(slice) + first;
      GPUOPS_UNROLLED
      for (int i = 0; i < kCount; ++i) limits[i] = own[first + i * step < end ? i * step : 0];
      GPUOPS_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const Bits key = order.key(limits[i]);
        limits[i] = key - !op.right, is_first[i] = key == 0 && !op.right;
      }
    }

    // Each answer is less than `reach`, a power of two, beyond its place, unless it is the end.
    GPUOPS_HOST_DEVICE void finish(const Search& op, const SortOrder<Bits>& order, int64_t slice,
                                   int64_t reach, int64_t first, int64_t step, int64_t end) {
      const Bits* table = op.tables.elements<Bits>() + op.tables.indexer.offset(slice);
      if (op.samples != nullptr && reach > kSampled) {
        const int64_t count = op.length / kSampled;
        GPUOPS_UNROLLED
        for (int64_t& place : places) place /= kSampled;
        descend(order, static_cast<const Bits*>(op.samples) + op.of_slice.offset(slice), count,
                reach / kSampled);
        GPUOPS_UNROLLED
        for (int64_t& place : places) place = std::min(place, count) * kSampled;
        reach = kSampled;
      }
      descend(order, table, op.length, reach);
      const Bits last = op.length > 0 ? order.key(table[op.length - 1]) : 0;
      op.places.with_elements([&](auto* all) {
        all += slice * op.per_slice.value() + first;
        GPUOPS_UNROLLED
        for (int i = 0; i < kCount; ++i) {
          if (first + i * step < end)
            all[i * step] = is_first[i] ? 0 : last <= limits[i] ? op.length : places[i];
        }
      });
    }

    GPUOPS_HOST_DEVICE void descend(const SortOrder<Bits>& order, const Bits* table, int64_t length,
                                    int64_t reach) {
      GPUOPS_ROLLED
      for (reach /= 2; reach > 0; reach /= 2) {
        Bits seen[kCount];
        GPUOPS_UNROLLED
        for (int i = 0; i < kCount; ++i) seen[i] = table[std::min(places[i] + reach, length) - 1];
        GPUOPS_UNROLLED
        for (int i = 0; i < kCount; ++i)
          places[i] += reach & -int64_t{order.key(seen[i]) <= limits[i]};
      }
    }
  };

  GPUOPS_HOST_DEVICE int levels() const { return length > 0 ? bit_width(length - 1) : 0; }

  // One query by itself.
  GPUOPS_HOST_DEVICE void answer(int64_t index) const {
    const int64_t query = per_slice.peel(index);
    with_width(tables.type, [&]<class Bits>(Bits) {
      const SortOrder<Bits> order(tables.type);
      Descent<Bits, 1>(*this, order, index, query, 1, query + 1)
          .finish(*this, order, index, int64_t{1} << levels(), query, 1, query + 1);
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Rounds queries to a table's dtype, in the direction that leaves their places as they are. Those
// that come before or after all that it can hold are `beyond` it, by -1 or 1.
struct RoundQueries {
  const void* queries;
  DType from, to;
  bool right;
  int64_t size;
  void* rounded;
  int8_t* beyond;

  explicit RoundQueries(const Call& call)
      : queries(call.operand("queries").data),
        from(call.operand("queries").type),
        to(call.result("rounded").type),
        right(call.parameters().flag("right")),
        size(call.operand("queries").size()),
        rounded(call.result("rounded").data),
        beyond(static_cast<int8_t*>(call.result("beyond").data)) {}

  GPUOPS_HOST_DEVICE void answer(int64_t index) const {
    const Number query = Number::at(queries, from, index);
    const double value = query.to_double();
    with_width(to, [&]<class Bits>(Bits) {
      const Format<Bits> format(to);
      const Interval<Bits> keys = interval_between(format, query, query);
      Bits bits = format.from_key(right ? keys.high : keys.low);
      int8_t side = 0;
      if (value != value) {
        bits = Format<Bits>::kLowBits, side = !to.is_float();
      } else if (to.is_float()) {
        // A float8 with no infinity has nothing below its least number.
        side = value < 0 && (bits & Format<Bits>::kLowBits) > format.largest() ? -1 : 0;
      } else if (keys.low == Format<Bits>::kAllBits && keys.high == 0) {
        side = value < 0 ? -1 : 1;
      }
      static_cast<Bits*>(rounded)[index] = bits;
      beyond[index] = side;
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
