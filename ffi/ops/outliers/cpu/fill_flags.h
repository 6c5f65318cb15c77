#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace gpuops::cpu {

inline constexpr int64_t kLine = 64;

template <class Stream>
void prefetch_line([[maybe_unused]] Stream stream, [[maybe_unused]] int64_t index) {
  if constexpr (std::is_pointer_v<Stream>) {
    for (size_t i = 0; i < sizeof(*stream); ++i) {
      __builtin_prefetch(reinterpret_cast<const char*>(stream + index) + i * kLine);
    }
  }
}

// Sets each flag to `flag(index)`. It asks for the arrays among `streams` so many elements `ahead`,
// since the CPU's own prefetcher stops at the end of each page, and knows nothing of strips.
template <class Flag>
void fill_flags(int64_t count, uint8_t* flags, const Flag flag, int64_t ahead, auto... streams) {
  for (int64_t i = 0; count < kLine && i < count; ++i) flags[i] = flag(i);
  // Not knowing it, GCC narrows the comparisons' masks rather than vectors of ones.
  uint8_t one = 1;
  asm("" : "+r"(one));
  for (int64_t next = 0; count >= kLine && next < count; next += kLine) {
    // The last line overlaps the one before.
    const int64_t first = std::min(next, count - kLine);
    (prefetch_line(streams, first + ahead), ...);
    uint8_t line[kLine];
    for (int64_t i = 0; i < kLine; ++i) line[i] = flag(first + i) ? one : 0;
    std::memcpy(flags + first, line, kLine);
  }
}

// Calls `body` with the flag as a constant, which halves the comparisons of floats.
void with_flag_nan(bool flag_nan, auto body) {
  flag_nan ? body(std::true_type()) : body(std::false_type());
}

}  // namespace gpuops::cpu
