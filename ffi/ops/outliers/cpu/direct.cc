#include "ops/outliers/cpu/direct.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "ops/outliers/cpu/fill_flags.h"
#include "ops/outliers/cpu/spread.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {
namespace {

constexpr int64_t kBatch = 1024;
// Bounds that serve more elements than this repay an interval. Narrow elements do so sooner, since
// intervals spare them being widened.
constexpr int64_t kMostUses = 32;
constexpr int64_t kMostNarrowUses = 12;

bool is_scalar_below(const Operand& operand, double limit) {
  return std::fabs(operand.number(0).to_double()) < limit;
}

bool fits_double(const Operand& bound) {
  return bound.is_host_scalar ? is_scalar_below(bound, 0x1p52) : bound.type.fits_double();
}

// The sum of two of these fits in 32 bits.
bool is_small_integer(const Operand& operand) {
  if (operand.is_host_scalar) {
    return !operand.number(0).type.is_float() && is_scalar_below(operand, 0x1p30);
  }
  return !operand.type.is_float() && operand.type.bytes <= 2;
}

template <class Value>
struct Constant {
  Value value;

  Value operator[](int64_t) const { return value; }
};

// Some of an operand's elements: in place if they are of this type already, or else in `copy`.
template <class Stored>
const Stored* view(const Operand& operand, int64_t start, int64_t count, Stored* copy) {
  const DType own_type = sizeof(Stored) == 4 ? kFloat32 : kFloat64;
  if (std::is_floating_point_v<Stored> && operand.type == own_type &&
      lies_in_order(operand, start, count)) {
    return operand.elements<Stored>() + operand.indexer.offset(start);
  }
  gather_values(operand, start, count, copy);
  return copy;
}

// Calls `body(values)` with some of an operand's elements, in a type that widens exactly to Value.
template <class Value, class Body>
void with_array(const Operand& operand, int64_t start, int64_t count, Body body) {
  const auto as = [&]<class Stored>(Stored) {
    alignas(64) Stored copy[kBatch];
    body(view(operand, start, count, copy));
  };
  if constexpr (std::is_same_v<Value, double>) {
    if (operand.type == kFloat32 || operand.type.bytes <= 2) return as(float{});
  }
  as(Value{});
}

// The same for a center or a radius, with a value for each element of the runs.
template <class Value, class Body>
void with_bound(const Operand& bound, Runs runs, Body body) {
  if (bound.is_host_scalar || bound.indexer.is_constant()) {
    return body(Constant<Value>{static_cast<Value>(bound.number(0).to_double())});
  }
  with_array<Value>(bound, runs.first, runs.count, [&]<class Stored>(const Stored* of_run) {
    alignas(64) Stored of_element[kBatch + kMostUses];
    if (runs.length > 1) {
      vectorized([&] { spread<kMostUses>(runs, of_run, of_element, [](int64_t) {}); });
    }
    body(runs.length > 1 ? of_element : of_run);
  });
}

template <class Value>
void test_values(auto x, auto center, auto radius, int64_t count, bool flag_nan,
                 uint8_t* __restrict flags) {
  const auto flag = [=](int64_t i) {
    if constexpr (std::is_same_v<Value, double>) {
      return is_outside(x[i], center[i], radius[i], flag_nan);
    } else {
      return is_beyond(x[i], center[i] - radius[i], center[i] + radius[i], flag_nan);
    }
  };
  fill_flags(count, flags, flag, x, center, radius);
}

template <class Value>
void test_batch(const Predicate& predicate, int64_t start, int64_t count, uint8_t* flags) {
  const Runs runs(predicate.length, start, count);
  with_array<Value>(predicate.x, start, count, [&](auto x) {
    with_bound<Value>(predicate.center, runs, [&](auto center) {
      with_bound<Value>(predicate.radius, runs, [&](auto radius) {
        vectorized(
            [&] { test_values<Value>(x, center, radius, count, predicate.flag_nan, flags); });
      });
    });
  });
}

}  // namespace

bool has_double_bounds(const Predicate& predicate) {
  return predicate.x.type.is_float() ||
         (fits_double(predicate.center) && fits_double(predicate.radius));
}

bool suits_direct_test(const Predicate& predicate, int64_t repeats) {
  const int64_t most_uses = predicate.x.type.bytes > 2 ? kMostUses : kMostNarrowUses;
  return predicate.length.value() * repeats <= most_uses && predicate.x.type.fits_double() &&
         has_double_bounds(predicate);
}

void test_directly(const Predicate& predicate, int64_t start, int64_t count, uint8_t* flags) {
  const bool small = is_small_integer(predicate.x) && is_small_integer(predicate.center) &&
                     is_small_integer(predicate.radius);
  const auto test = small ? test_batch<int32_t> : test_batch<double>;
  for (int64_t done = 0; done < count; done += kBatch) {
    test(predicate, start + done, std::min(kBatch, count - done), flags + done);
  }
}

}  // namespace gpuops::cpu
