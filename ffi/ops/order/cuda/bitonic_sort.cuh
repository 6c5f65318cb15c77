#pragma once

#include "ops/order/ranks.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

  // Every exchange puts the smaller key first, so the keys beyond `count` need not exist.
  template <class Team, class Key>
  __device__ __noinline__ void bitonic_sort(Team team, SharedPointer<Key> keys,
                                                 int count) {
    const int pairs = 1 << bit_width(count - 1) >> 1;
#pragma unroll 1
    for (int run = 1; run < count; run *= 2) {
#pragma unroll 1
      for (int distance = run; distance > 0; distance /= 2) {
#pragma unroll 1
        for (int pair = team.rank(); pair < pairs; pair += team.size()) {
          const int first = 2 * pair - (pair & (distance - 1));
          const int second = first ^ (distance == run ? 2 * run - 1 : distance);
          if (second >= count) continue;
          const Key a = keys[first];
          const Key b = keys[second];
          if (b < a) keys[first] = b, keys[second] = a;
        }
        // While a warp's pairs lie among its own 64 keys, the other warps need not wait for it.
        const bool is_local = distance > 1 ? distance <= kWarp : run < kWarp && 2 * run < count;
        is_local ? __syncwarp() : team.sync();
      }
    }
  }

}  // namespace gpuops::cuda
