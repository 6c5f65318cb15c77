// Short slices go through one network, side by side.
#include <memory>
#include <utility>
#include <vector>

#include "collective/batcher.h"
#include "ops/sort/cpu/regimes.h"
#include "slices/cpu/side_by_side.h"

namespace gpuops::cpu {
namespace {

constexpr int kLanes = SideBySide::kLanes;

template <class Bits>
void exchange(Bits* __restrict first, Bits* __restrict second) {
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    const Bits a = first[lane], b = second[lane];
    first[lane] = a < b ? a : b, second[lane] = a < b ? b : a;
  }
}

template <class Bits, class Index>
void exchange(Bits* __restrict first, Bits* __restrict second, Index* __restrict of_first,
              Index* __restrict of_second) {
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    const Bits a = first[lane], b = second[lane];
    const Index i = of_first[lane], j = of_second[lane];
    const Index change = (i ^ j) & -static_cast<Index>((b < a) | ((b == a) & (j < i)));
    first[lane] = a < b ? a : b, second[lane] = a < b ? b : a;
    of_first[lane] = i ^ change, of_second[lane] = j ^ change;
  }
}

template <class Bits>
class Network {
 public:
  explicit Network(const Sort& op)
      : op_(op),
        order_(op.type, op.descending),
        starts_(Shape{op.outer, op.inner}, Shape{op.length * op.inner, 1}),
        element_(Shape{op.length}, Shape{op.inner}) {
    for_each_comparator(static_cast<int>(op.length),
                        [&](int i, int j) { pairs_.emplace_back(i * kLanes, j * kLanes); });
  }

  void sort(const SideBySide& lanes) const {
    using Index = std::conditional_t<sizeof(Bits) == 1, uint16_t, Bits>;
    const SortOrder<Bits> order = order_;
    const int size = lanes.size();
    const auto keys = std::make_unique_for_overwrite<Bits[]>(size);
    const auto indices = std::make_unique_for_overwrite<Index[]>(op_.carries() ? size : 0);
    Bits loses = 0;
    vectorized([&, keys = keys.get(), indices = indices.get()] {
      lanes.read(static_cast<const Bits*>(op_.x), starts_, element_, keys);
      loses = to_keys(order, size, keys);
      if (op_.carries()) {
        for (int i = 0; i < size; ++i) indices[i] = i / kLanes;
        for (const auto& [i, j] : pairs_) exchange(keys + i, keys + j, indices + i, indices + j);
        op_.carried.with_elements([&](auto* carried) {
          if (op_.payload == nullptr) return lanes.write(indices, starts_, element_, carried);
          for (int lane = 0; lane < lanes.count; ++lane) {
            const int64_t start = starts_.offset(lanes.first + lane);
            for (int i = 0; i < lanes.length; ++i) {
              carried[start + i * op_.inner] =
                  op_.payload[start + indices[i * kLanes + lane] * op_.inner];
            }
          }
        });
      } else {
        for (const auto& [i, j] : pairs_) exchange(keys + i, keys + j);
      }
      if (op_.sorted == nullptr) return;
      std::transform(keys, keys + size, keys, [=](Bits key) { return order.element(key); });
      lanes.write(keys, starts_, element_, static_cast<Bits*>(op_.sorted));
    });
    for (int lane = 0; loses != 0 && op_.sorted != nullptr && lane < lanes.count; ++lane)
      restore_ties(op_, order, starts_.offset(lanes.first + lane));
  }

 private:
  static Bits to_keys(const SortOrder<Bits> order, int size, Bits* __restrict keys) {
    Bits loses = 0;
    // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): `read` fills all `size` keys.
    for (int i = 0; i < size; ++i) loses |= lost_bits(order, keys[i]), keys[i] = order.key(keys[i]);
    return loses;
  }

  const Sort& op_;
  SortOrder<Bits> order_;
  Indexer starts_, element_;
  std::vector<std::pair<int, int>> pairs_;
};

}  // namespace

void sort_side_by_side(const Sort& op, const ThreadPool& pool) {
  with_width(op.type, [&]<class Bits>(Bits) {
    const Network<Bits> network(op);
    side_by_side(pool, op.outer * op.inner, static_cast<int>(op.length),
                 [&](const SideBySide& lanes) { network.sort(lanes); });
  });
}

}  // namespace gpuops::cpu
