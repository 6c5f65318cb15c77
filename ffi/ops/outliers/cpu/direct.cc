#include "ops/outliers/cpu/direct.h"

#include <algorithm>

#include "numeric/interval.h"
#include "ops/outliers/cpu/fill_flags.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

struct Constant {
  double value;

  double operator[](int64_t) const { return value; }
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
  if (bound.elements == nullptr) return body(Constant{bound.constant.to_double()});
  with_array(bound, count, body);
}

}  // namespace

void test_directly(Values x, Values center, Values radius, bool flag_nan, int count,
                   uint8_t* flags) {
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
