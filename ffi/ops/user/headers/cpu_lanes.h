// A CPU thread uses a pack where it lies, or copies it if its lanes are not contiguous.
#pragma once

#include <cstdint>

#include "ops/user/headers/loop.h"

namespace gpuops::user {

inline constexpr int kUnroll = 1;
inline constexpr int kLineBytes = 64;
inline constexpr int kPrefetchBytes = 4096;

template <class Stored, int kLanes>
class Staging {
 public:
  void read(Stored* first, int64_t stride, int lanes) {
    open(first, stride);
    if (stride == 0) {
      const Stored repeated = lanes > 0 ? *first : Stored{};
      for (int lane = 0; lane < lanes; ++lane) copy_[lane] = repeated;
    } else if (stride == 1) {
      // The CPU's own prefetcher stops at the end of each page.
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(first) + kPrefetchBytes;
      for (uintptr_t byte = 0; byte < lanes * sizeof(Stored); byte += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + byte));
      }
    } else {
      for (int lane = 0; lane < lanes; ++lane) copy_[lane] = first[lane * stride];
    }
  }

  const Stored* contents() const { return lanes_; }

  void open(Stored* first, int64_t stride) { lanes_ = stride == 1 ? first : copy_; }
  Stored* space() const { return lanes_; }

  void write(Stored* first, int64_t stride, int lanes) const {
    if (stride == 1) return;
    for (int lane = 0; lane < lanes; ++lane) first[lane * stride] = copy_[lane];
  }

 private:
  Stored* lanes_;
  alignas(kLineBytes) Stored copy_[kLanes];
};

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

template <class Total, class Stored>
bool merge_threads(const Loop&, Stored&) {
  return true;
}

}  // namespace gpuops::user
