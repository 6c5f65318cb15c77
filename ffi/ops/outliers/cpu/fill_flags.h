#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace gpuops::cpu {

inline constexpr int64_t kLine = 64;

// Asks for kLine elements well ahead, since the CPU's own prefetcher stops at the end of each page.
template <class Stream>
void look_ahead([[maybe_unused]] Stream stream, [[maybe_unused]] int64_t index) {
  if constexpr (std::is_pointer_v<Stream>) {
    constexpr int64_t kAhead = 2048;
    const char* ahead = reinterpret_cast<const char*>(stream + index) + kAhead;
    for (size_t line = 0; line < sizeof(*stream); ++line) __builtin_prefetch(ahead + line * kLine);
  }
}

// Sets each flag to `flag(index)`, which reads through the arrays among `streams`.
template <class Flag>
void fill_flags(int64_t count, uint8_t* __restrict flags, Flag flag, auto... streams) {
  int64_t first = 0;
  for (; first + kLine <= count; first += kLine) {
    (look_ahead(streams, first), ...);
    for (int64_t i = 0; i < kLine; ++i) flags[first + i] = flag(first + i);
  }
  for (; first < count; ++first) flags[first] = flag(first);
}

}  // namespace gpuops::cpu
