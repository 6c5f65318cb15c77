// Tests elements by the definition, for bounds that serve too few of them to repay an interval.
#pragma once

#include <cstdint>

#include "ops/outliers/cpu/values.h"

namespace gpuops::cpu {

// Gives a 0 or a 1 for each element. It is exact if all three fit a double, or have one integer
// type. The next elements of x lie so far `ahead`.
void test_directly(Values x, Values center, Values radius, bool flag_nan, int count, int64_t ahead,
                   uint8_t* flags);

}  // namespace gpuops::cpu
