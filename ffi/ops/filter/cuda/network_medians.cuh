// Medians by selection networks that are built when this compiles.
#pragma once

#include <array>

#include "ops/filter/network.h"
#include "ops/filter/rank_filter.h"

namespace gpuops::cuda {

// For a column of kOutputs windows.
template <int kHeight, int kWidth, int kOutputs>
struct MedianNetwork {
  static constexpr SelectionNetwork kNetwork{kHeight, kWidth, kHeight * kWidth / 2, kOutputs};
  static constexpr int kSlots = kNetwork.slots();
  static constexpr auto kAllSteps = [] {
    std::array<NetworkStep, kNetwork.size()> steps;
    for (int i = 0; i < kNetwork.size(); ++i) steps[i] = kNetwork[i];
    return steps;
  }();

  static bool suits(const RankFilter& op) {
    return !op.ignores_nan && op.picks_rank() && op.footprint().is_box() &&
           op.taps() == kHeight * kWidth && op.rank == kHeight * kWidth / 2;
  }

  // `key_at(row, column)` counts from the first window's corner.
  template <class KeyAt, class Key>
  __device__ __forceinline__ static void run(KeyAt key_at, Key (&outputs)[kOutputs]) {
    Key slots[kSlots];
    run_from<0>(key_at, slots, outputs);
  }

  // In parts, since nvcc leaves a loop of many thousand steps rolled.
  template <int kFirst, class KeyAt, class Key>
  __device__ __forceinline__ static void run_from(KeyAt key_at, Key (&slots)[kSlots],
                                                  Key (&outputs)[kOutputs]) {
    using Kind = NetworkStep::Kind;
    static constexpr auto kSteps = kAllSteps;
    constexpr int kEnd = std::min<int>(kFirst + 512, kSteps.size());
#pragma unroll
    for (int i = kFirst; i < kEnd; ++i) {
      const auto [kind, slot, a, b] = kSteps[i];
      if (kind == Kind::kLoad) slots[slot] = key_at(a, b);
      if (kind == Kind::kMin) slots[slot] = min(slots[a], slots[b]);
      if (kind == Kind::kMax) slots[slot] = max(slots[a], slots[b]);
      if (kind == Kind::kStore) outputs[b] = slots[a];
    }
    if constexpr (kEnd < kSteps.size()) run_from<kEnd>(key_at, slots, outputs);
  }

  // A bit for each output whose window holds NaN. Unrolled, this would run even for keys that are
  // known to have none, so that is only for keys in registers.
  template <bool kUnrolls, class KeyAt>
  __device__ static uint32_t find_nans(const RankFilter& op, KeyAt key_at) {
    using Key = decltype(key_at(0, 0));
    constexpr int kRows = kOutputs + kHeight - 1;
    uint32_t outputs = 0;
#pragma unroll(kUnrolls ? kRows : 1)
    for (int row = 0; row < kRows; ++row) {
      Key greatest = 0;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) greatest = max(greatest, key_at(row, i));
      if (greatest == static_cast<Key>(op.codec.last_key()))
        outputs |= ((1u << kHeight) - 1) << row;
    }
    return outputs >> (kHeight - 1);
  }

  template <class Key>
  __device__ static void set_nans(const RankFilter& op, uint32_t with_nan,
                                  Key (&outputs)[kOutputs]) {
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      if (with_nan >> i & 1) outputs[i] = op.codec.last_key();
    }
  }
};

// Writes the first `count` outputs, a stride apart from `offset` on.
template <class Key, int kOutputs, class Stride>
__device__ void write_column(const RankFilter& op, const Key (&outputs)[kOutputs], int count,
                             int64_t offset, Stride stride) {
  with_width_for<Key>(op.codec.type(), [&]<class Bits>(Bits) {
    const Format<Bits> format(op.codec.type());
    Bits* result = static_cast<Bits*>(op.result) + offset;
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      if (i < count) result[i * stride] = format.from_key(outputs[i]);
    }
  });
}

}  // namespace gpuops::cuda
