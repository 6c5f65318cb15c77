// A CPU thread uses a pack where it lies, or copies it if its lanes are not contiguous.
#pragma once

#include <cstdint>

#include "ops/user/headers/loop.h"

namespace gpuops::user {

inline constexpr int kUnroll = 1;
inline constexpr int kLineBytes = 64;
inline constexpr int kPrefetchBytes = 4096;

// The CPU's own prefetcher stops at the end of each page.
__attribute__((always_inline)) inline void prefetch(const char* first, int bytes) {
  for (int byte = 0; byte < bytes; byte += kLineBytes) __builtin_prefetch(first + byte);
}

template <class Stored, int kLanes>
class Staging {
 public:
  void read(const Stored* first, int64_t stride, int lanes, const Stored*) {
    lanes_ = stride == 1 ? first : copy_;
    if (stride == 0) {
      const Stored repeated = lanes > 0 ? *first : Stored{};
      for (int lane = 0; lane < lanes; ++lane) copy_[lane] = repeated;
    } else if (stride == 1) {
      prefetch(reinterpret_cast<const char*>(first) + kPrefetchBytes, lanes * sizeof(Stored));
    } else if (stride == 2) {
      gather(first, 2, lanes);
    } else if (stride == 3) {
      gather(first, 3, lanes);
    } else if (stride == 4) {
      gather(first, 4, lanes);
    } else {
      gather(first, stride, lanes);
    }
  }

  const Stored* contents() const { return lanes_; }

 private:
  // With a small constant stride, this is loads and shuffles of vectors.
  __attribute__((always_inline)) void gather(const Stored* first, int64_t stride, int lanes) {
#pragma GCC unroll 4
    for (int lane = 0; lane < lanes; ++lane) copy_[lane] = first[lane * stride];
  }

  const Stored* lanes_;
  alignas(kLineBytes) Stored copy_[kLanes];
};

template <class Stored, int kLanes>
void write_lanes(const Stored (&values)[kLanes], int lanes, Stored* first, int64_t stride) {
  for (int lane = 0; lane < lanes; ++lane) first[lane * stride] = values[lane];
}

template <int kLanes>
int lanes_in_use(const Loop& loop) {
  return loop.lanes;
}

template <int kLanes, class Function>
void with_count(int count, const Function& function) {
  function(count);
}

// It takes copies, so that the compiler knows that no store changes them.
template <int kLanes, class Body, class... Lanes>
__attribute__((flatten)) void run_lanes(const Body body, int count, const Lanes... lanes) {
  for (int lane = 0; lane < count; ++lane) body(lanes[lane]...);
}

template <class Totals>
bool merge_threads(const Loop&, Totals&, int) {
  return true;
}

}  // namespace gpuops::user
