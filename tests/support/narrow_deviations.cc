// Lets a test call what only GPUs with slow float64 run.
#include "solver/narrow_deviations.h"

using namespace gpuops;

extern "C" void deviations(Kind kind, uint8_t bytes, uint8_t mantissa_bits, const uint32_t* bits,
                           const double* centers, uint64_t* results, int count) {
  const KeyCodec codec({kind, bytes, mantissa_bits});
  for (int i = 0; i < count; ++i)
    results[i] = NarrowDeviations(codec.type(), centers[i])(codec.key(bits[i]));
}
