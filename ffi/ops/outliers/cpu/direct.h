// Tests elements by the definition, for bounds that serve too few of them to repay an interval.
#pragma once

#include <cstdint>

#include "ops/outliers/predicate.h"

namespace gpuops::cpu {

// Whether bounds computed in float64 are the right ones. Between large integers they are not.
bool has_double_bounds(const Predicate& predicate);

// Whether `test_directly` is exact, and faster than intervals that serve `repeats` runs each.
bool suits_direct_test(const Predicate& predicate, int64_t repeats);

// Gives a 0 or a 1 for each of the elements from `start` on.
void test_directly(const Predicate& predicate, int64_t start, int64_t count, uint8_t* flags);

}  // namespace gpuops::cpu
