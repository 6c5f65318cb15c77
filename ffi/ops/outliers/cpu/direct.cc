#include "ops/outliers/cpu/direct.h"

#include <algorithm>

#include "numeric/interval.h"
#include "ops/outliers/cpu/fill_flags.h"
#include "ops/outliers/cpu/intervals.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

template <class Value>
struct Constant {
  Value value;

  Value operator[](int64_t) const { return value; }
};

// Calls `body(values)` with floats if those hold them, and else with doubles.
void with_array(Values values, int count, auto body) {
  const auto as = [&]<class Value>(Value) {
    alignas(kLine) Value space[Values::kBatch];
    body(values.as(count, space));
  };
  values.type() == kFloat32 || values.type().bytes <= 2 ? as(float{}) : as(double{});
}

void with_bound(Values bound, int count, auto body) {
  if (bound.elements == nullptr) return body(Constant<double>{bound.constant.to_double()});
  with_array(bound, count, body);
}

template <class Bits>
void with_integers(Values bound, auto body) {
  if (bound.elements != nullptr) return body(static_cast<const Bits*>(bound.elements));
  body(Constant<Bits>{static_cast<Bits>(bound.constant.to_integer().low)});
}

template <class Bits>
void test_integers(Values x, Values center, Values radius, int count, int64_t ahead,
                   uint8_t* flags) {
  const auto* xs = static_cast<const Bits*>(x.elements);
  const Bits flip = Format<Bits>(x.type()).flip();
  with_integers<Bits>(center, [&](auto centers) {
    with_integers<Bits>(radius, [&](auto radii) {
      const auto flag = [=](int64_t i) {
        const Bits key = xs[i] ^ flip;
        const Bits middle = centers[i] ^ flip;
        const Bits distance = std::max(key, middle) - std::min(key, middle);
        const Bits reach = radii[i];
        // Nothing lies within a negative radius.
        return (distance > reach) | ((reach & flip) != 0);
      };
      vectorized([=] { fill_flags(count, flags, flag, ahead, xs); });
    });
  });
}

}  // namespace

void test_directly(Values x, Values center, Values radius, bool flag_nan, int count, int64_t ahead,
                   uint8_t* flags) {
  if (has_bounds_of_own_type(x.type(), center, radius)) {
    return with_width(x.type(), [&]<class Bits>(Bits) {
      test_integers<Bits>(x, center, radius, count, ahead, flags);
    });
  }
  for (int done = 0; done < count; done += Values::kBatch) {
    const int size = std::min(Values::kBatch, count - done);
    with_array(x.from(done), size, [&](auto xs) {
      with_bound(center.from(done), size, [&](auto centers) {
        with_bound(radius.from(done), size, [&](auto radii) {
          with_flag_nan(flag_nan, [&](auto nan_too) {
            const auto flag = [=](int64_t i) {
              return is_outside(xs[i], centers[i], radii[i], nan_too);
            };
            vectorized(
                [&] { fill_flags(size, flags + done, flag, Values::kBatch, xs, centers, radii); });
          });
        });
      });
    });
  }
}

}  // namespace gpuops::cpu
