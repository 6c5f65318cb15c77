#include "cpu/block_tester.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "cpu/gather.h"
#include "cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

// Shorter runs do not fill a vector loop of their own.
constexpr int64_t kLongRun = 64;
constexpr int64_t kBoundsBatch = 256;
constexpr int64_t kLine = 64;
// So few intervals are found sooner one at a time.
constexpr int64_t kFewRuns = 4;

bool fits_double(const Operand& bound) {
  if (bound.is_host_scalar) return std::fabs(bound.number(0).to_double()) < 0x1p52;
  return bound.type.fits_double();
}

// Whether bounds computed in float64 are the right ones. Between large integers they are not.
bool has_double_bounds(const Predicate& predicate) {
  return predicate.x.type.is_float() ||
         (fits_double(predicate.center) && fits_double(predicate.radius));
}

bool lies_in_order(const Operand& operand, int64_t start, int64_t count) {
  return operand.indexer.step() == 1 && operand.indexer.stretch_from(start) >= count;
}

template <class Bits, class Between>
void fill_intervals(const double* center, const double* radius, int64_t count, Bits* __restrict low,
                    Bits* __restrict high, Between between) {
  for (int64_t i = 0; i < count; ++i) {
    const Interval<Bits> interval = between(center[i] - radius[i], center[i] + radius[i]);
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

// Asks for kLine elements well ahead, since the CPU's own prefetcher stops at the end of each page.
template <class T>
void look_ahead(const T* elements) {
  constexpr int64_t kAhead = 2048;
  const char* ahead = reinterpret_cast<const char*>(elements) + kAhead;
  for (size_t line = 0; line < sizeof(T); ++line) __builtin_prefetch(ahead + line * kLine);
}

// `flag` reads through the arrays in `streams`.
template <class Flag>
void fill_flags(int64_t count, uint8_t* __restrict flags, Flag flag, const auto*... streams) {
  int64_t first = 0;
  for (; first + kLine <= count; first += kLine) {
    (look_ahead(streams + first), ...);
    for (int64_t i = 0; i < kLine; ++i) flags[first + i] = flag(first + i);
  }
  for (; first < count; ++first) flags[first] = flag(first);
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

// Calls `body(values)` with some of an operand's elements: float32 where it lies, or else doubles.
template <class Body>
void with_values(const Operand& operand, int64_t start, int64_t count, Body body) {
  if (operand.type == kFloat32 && lies_in_order(operand, start, count)) {
    return body(operand.elements<float>() + operand.indexer.offset(start));
  }
  double copy[kBoundsBatch];
  gather_doubles(operand, start, count, copy);
  body(static_cast<const double*>(copy));
}

void test_values(const auto* x, const auto* center, const auto* radius, int64_t count,
                 bool flag_nan, uint8_t* __restrict flags) {
  const auto flag = [=](int64_t i) { return is_outside(x[i], center[i], radius[i], flag_nan); };
  fill_flags(count, flags, flag, x, center, radius);
}

}  // namespace

template <class Bits>
BlockTester<Bits>::BlockTester(const Predicate& predicate, bool reuses)
    : predicate_(predicate),
      direct_(!reuses && predicate.run.value() == 1 && predicate.x.type.fits_double() &&
              has_double_bounds(predicate)) {}

template <class Bits>
void BlockTester<Bits>::prepare(int64_t start, int64_t count) {
  if (direct_) return;
  const Divisor& run = predicate_.run;
  const int64_t first_run = run.quotient(start);
  const int64_t run_count = run.quotient(start + count - 1) - first_run + 1;
  first_length_ = run.value() - run.remainder(start);
  if (run_count > 1 || first_run != known_run_) {
    find_intervals(first_run, run_count);
    to_native(run_count);
  }
  known_run_ = run_count == 1 ? first_run : -1;
  if (run.value() > 1 && run.value() < kLongRun) spread_intervals(run_count, start, count);
}

template <class Bits>
void BlockTester<Bits>::find_intervals(int64_t first_run, int64_t run_count) {
  const Format<Bits> format(predicate_.x.type);
  if (run_count < kFewRuns || !has_double_bounds(predicate_)) {
    for (int64_t i = 0; i < run_count; ++i) {
      const Interval<Bits> interval = predicate_.interval<Bits>(first_run + i);
      low_[i] = interval.low;
      high_[i] = interval.high;
    }
    return;
  }
  double center[kBoundsBatch];
  double radius[kBoundsBatch];
  for (int64_t done = 0; done < run_count; done += kBoundsBatch) {
    const int64_t count = std::min(kBoundsBatch, run_count - done);
    gather_doubles(predicate_.center, first_run + done, count, center);
    gather_doubles(predicate_.radius, first_run + done, count, radius);
    vectorized([&] {
      if (format.is_float()) {
        fill_intervals(center, radius, count, low_ + done, high_ + done,
                       [format](double a, double b) { return floats_between(format, a, b); });
      } else {
        fill_intervals(center, radius, count, low_ + done, high_ + done,
                       [format](double a, double b) { return integers_between(format, a, b); });
      }
    });
  }
}

template <class Bits>
void BlockTester<Bits>::to_native(int64_t run_count) {
  const Format<Bits> format(predicate_.x.type);
  if (!is_native(format)) return;
  vectorized([format, run_count, low = low_, high = high_] {
    for (int64_t i = 0; i < run_count; ++i) low[i] = format.from_key(low[i]);
    for (int64_t i = 0; i < run_count; ++i) high[i] = format.from_key(high[i]);
  });
}

// Each run takes whole vectors, and the next one overwrites the excess.
template <class Bits>
void BlockTester<Bits>::spread_intervals(int64_t run_count, int64_t start, int64_t count) {
  const Operand& x = predicate_.x;
  const Bits* block = x.elements<Bits>() + x.indexer.offset(start);
  for (Bits* ends : {low_, high_}) {
    std::copy_n(ends, run_count, gathered_);
    vectorized([=, of_run = gathered_, first = first_length_, length = predicate_.run.value()] {
      for (int64_t run = 0, begin = 0; run < run_count; ++run) {
        const Bits value = of_run[run];
        const int64_t end = std::min(first + run * length, count);
        for (; begin < end; begin += kVector) {
          // Memory would stand idle meanwhile.
          __builtin_prefetch(block + begin);
          std::fill_n(ends + begin, kVector, value);
        }
        begin = end;
      }
    });
  }
}

template <class Bits>
const Bits* BlockTester<Bits>::elements(int64_t start, int64_t count) {
  const Operand& x = predicate_.x;
  if (lies_in_order(x, start, count)) return x.elements<Bits>() + x.indexer.offset(start);
  gather<Bits>(x, start, count, gathered_, [](Bits bits) { return bits; });
  return gathered_;
}

template <class Bits>
void BlockTester<Bits>::test_directly(int64_t start, int64_t count, uint8_t* flags) const {
  for (int64_t done = 0; done < count; done += kBoundsBatch) {
    const int64_t length = std::min(kBoundsBatch, count - done);
    with_values(predicate_.x, start + done, length, [&](const auto* x) {
      with_values(predicate_.center, start + done, length, [&](const auto* center) {
        with_values(predicate_.radius, start + done, length, [&](const auto* radius) {
          vectorized(
              [&] { test_values(x, center, radius, length, predicate_.flag_nan, flags + done); });
        });
      });
    });
  }
}

template <class Bits>
void BlockTester<Bits>::test(int64_t start, int64_t count, uint8_t* flags) {
  if (direct_) return test_directly(start, count, flags);
  const Bits* block = elements(start, count);
  const int64_t run_length = predicate_.run.value();
  with_test<Bits>(predicate_, [&](auto outside) {
    vectorized([&] {
      if (run_length < kLongRun) return test_each(outside, block, count, low_, high_, flags);
      for (int64_t run = 0, begin = 0; begin < count; ++run) {
        const int64_t end = std::min(first_length_ + run * run_length, count);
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
