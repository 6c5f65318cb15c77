#include "ops/outliers/cpu/block_tester.h"

#include <algorithm>
#include <bit>
#include <type_traits>
#include <utility>

#include "ops/outliers/cpu/direct.h"
#include "ops/outliers/cpu/fill_flags.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kBoundsBatch = 256;
// So few intervals are found sooner one at a time.
constexpr int64_t kFewRuns = 4;

// With `kIsFloat` known, the loop has no branch.
template <bool kIsFloat, class Bits>
void fill_intervals(DType type, const double* center, const double* radius, int64_t count,
                    bool flag_nan, Bits* __restrict low, Bits* __restrict high) {
  const Kind integer_kind = type.kind == Kind::kSigned ? Kind::kSigned : Kind::kUnsigned;
  const Format<Bits> format(
      {kIsFloat ? Kind::kFloat : integer_kind, type.bytes, type.mantissa_bits});
  for (int64_t i = 0; i < count; ++i) {
    const Interval<Bits> interval = interval_around(format, center[i], radius[i], flag_nan);
    low[i] = interval.low;
    high[i] = interval.high;
  }
}

// The CPU compares float32 and float64 by itself, in fewer instructions than keys take.
template <class Bits>
bool is_native(Format<Bits> format) {
  return sizeof(Bits) >= 4 && format.is_float();
}

// Calls `body(outside)` with OutsideTest, or with its like for bounds that are native floats.
template <class Bits, class Body>
void with_test(const Predicate& predicate, Body body) {
  if constexpr (sizeof(Bits) >= 4) {
    if (is_native(Format<Bits>(predicate.x.type))) {
      using Float = std::conditional_t<sizeof(Bits) == 4, float, double>;
      return body([flag_nan = predicate.flag_nan](Bits x, Bits low, Bits high) {
        return is_beyond(std::bit_cast<Float>(x), std::bit_cast<Float>(low),
                         std::bit_cast<Float>(high), flag_nan);
      });
    }
  }
  body(predicate.test<Bits>());
}

template <class Bits, class Test>
void test_run(Test outside, const Bits* elements, int64_t count, Bits low, Bits high,
              uint8_t* __restrict flags) {
  fill_flags(count, flags, [=](int64_t i) { return outside(elements[i], low, high); }, elements);
}

template <class Bits, class Test>
void test_each(Test outside, const Bits* elements, int64_t count, const Bits* low, const Bits* high,
               uint8_t* __restrict flags) {
  fill_flags(
      count, flags, [=](int64_t i) { return outside(elements[i], low[i], high[i]); }, elements);
}

}  // namespace

template <class Bits>
void BlockTester<Bits>::prepare(int64_t start, int64_t count) {
  if (direct_) return;
  const Runs before = std::exchange(runs_, Runs(predicate_.length, start, count));
  const bool stays_in_one_run =
      before.count == 1 && runs_.count == 1 && before.first == runs_.first;
  if (!stays_in_one_run) {
    find_intervals();
    to_native();
  }
  if (runs_.length > 1 && runs_.length < kLongRun) spread_intervals(start);
}

template <class Bits>
void BlockTester<Bits>::find_intervals() {
  if (runs_.count < kFewRuns || !has_double_bounds(predicate_)) {
    for (int64_t i = 0; i < runs_.count; ++i) {
      const Interval<Bits> interval = predicate_.interval<Bits>(runs_.first + i);
      low_[i] = interval.low;
      high_[i] = interval.high;
    }
    return;
  }
  double center[kBoundsBatch];
  double radius[kBoundsBatch];
  for (int64_t done = 0; done < runs_.count; done += kBoundsBatch) {
    const int64_t count = std::min(kBoundsBatch, runs_.count - done);
    gather_values(predicate_.center, runs_.first + done, count, center);
    gather_values(predicate_.radius, runs_.first + done, count, radius);
    vectorized([&, type = predicate_.x.type, flag_nan = predicate_.flag_nan] {
      if (type.is_float()) {
        fill_intervals<true>(type, center, radius, count, flag_nan, low_ + done, high_ + done);
      } else {
        fill_intervals<false>(type, center, radius, count, flag_nan, low_ + done, high_ + done);
      }
    });
  }
}

template <class Bits>
void BlockTester<Bits>::to_native() {
  const Format<Bits> format(predicate_.x.type);
  if (!is_native(format)) return;
  vectorized([format, run_count = runs_.count, low = low_, high = high_] {
    for (int64_t i = 0; i < run_count; ++i) low[i] = format.from_key(low[i]);
    for (int64_t i = 0; i < run_count; ++i) high[i] = format.from_key(high[i]);
  });
}

template <class Bits>
void BlockTester<Bits>::spread_intervals(int64_t start) {
  const Operand& x = predicate_.x;
  const Bits* block = x.elements<Bits>() + x.indexer.offset(start);
  // Memory would stand idle meanwhile.
  const auto prefetch = [block](int64_t index) { __builtin_prefetch(block + index); };
  for (Bits* ends : {low_, high_}) {
    std::copy_n(ends, runs_.count, gathered_);
    vectorized([&] { spread<kLongRun>(runs_, gathered_, ends, prefetch); });
  }
}

template <class Bits>
const Bits* BlockTester<Bits>::elements(int64_t start, int64_t count) {
  const Operand& x = predicate_.x;
  if (lies_in_order(x, start, count)) return x.elements<Bits>() + x.indexer.offset(start);
  gather<Bits>(x, start, count, gathered_);
  return gathered_;
}

template <class Bits>
void BlockTester<Bits>::test(int64_t start, int64_t count, uint8_t* flags) {
  if (direct_) return test_directly(predicate_, start, count, flags);
  const Bits* block = elements(start, count);
  const int64_t run_length = predicate_.length.value();
  with_test<Bits>(predicate_, [&](auto outside) {
    vectorized([&] {
      if (run_length < kLongRun) return test_each(outside, block, count, low_, high_, flags);
      for (int64_t run = 0, begin = 0; begin < count; ++run) {
        const int64_t end = std::min(runs_.first_length + run * run_length, count);
        test_run(outside, block + begin, end - begin, low_[run], high_[run], flags + begin);
        begin = end;
      }
    });
  });
}

template class BlockTester<uint8_t>;
template class BlockTester<uint16_t>;
template class BlockTester<uint32_t>;
template class BlockTester<uint64_t>;

}  // namespace gpuops::cpu
