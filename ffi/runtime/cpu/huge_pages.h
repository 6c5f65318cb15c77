#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gpuops::cpu {

// A large buffer is usually fresh from the kernel, and faulting it in 4 KiB at a time can take
// longer than computing it. This is only advice, so a refusal does not matter.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr int64_t kHugePage = int64_t{1} << 21;
  const auto gap = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % kHugePage);
  const int64_t pages = (bytes - gap) / kHugePage;
  if (pages > 1) madvise(static_cast<char*>(data) + gap, pages * kHugePage, MADV_HUGEPAGE);
#endif
}

}  // namespace gpuops::cpu
