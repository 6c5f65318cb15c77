#include "cpu/gather.h"

#include "common/format.h"
#include "cpu/vectorize.h"

namespace gpuops::cpu {

void gather_doubles(const Operand& operand, int64_t start, int64_t count, double* out) {
  vectorized([&] {
    if (operand.is_host_scalar) {
      std::fill_n(out, count, operand.number(0).to_double());
      return;
    }
    with_width(operand.type, [&]<class Bits>(Bits) {
      const Format<Bits> format(operand.type);
      gather<Bits>(operand, start, count, out,
                   [format](Bits bits) { return format.to_double(bits); });
    });
  });
}

}  // namespace gpuops::cpu
