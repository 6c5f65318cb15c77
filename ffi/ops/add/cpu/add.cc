#include "ops/add/add.h"

#include <bit>

#include "numeric/format.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

template <class Bits>
Bits add_elements(Format<Bits> format, Bits a, Bits b) {
  if (!format.is_float()) return a + b;
  if constexpr (sizeof(Bits) == 4) {
    return std::bit_cast<Bits>(std::bit_cast<float>(a) + std::bit_cast<float>(b));
  } else {
    return format.nearest(format.float_value(a) + format.float_value(b));
  }
}

template <class Bits>
void add_range(Format<Bits> format, const Bits* a, const Bits* b, Bits* sum, int64_t count) {
  for (int64_t i = 0; i < count; ++i) sum[i] = add_elements(format, a[i], b[i]);
}

}  // namespace

void Add::run(const ThreadPool& pool) const {
  with_width(type, [&]<class Bits>(Bits) {
    cpu::parallel_for(pool, size, cpu::kTaskBytes / type.bytes, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        add_range(Format<Bits>(type), static_cast<const Bits*>(a) + begin,
                  static_cast<const Bits*>(b) + begin, static_cast<Bits*>(sum) + begin,
                  end - begin);
      });
    });
  });
}

}  // namespace gpuops
