#include "ops/outliers/count.h"

#include <algorithm>
#include <cstring>

#include "ops/outliers/cpu/tester.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/fold.h"
#include "slices/index_array.h"

namespace gpuops {
namespace {

using cpu::Tiling;

// Adds up the flags of some tiles of one strip, first tile on tile and then within the tile.
class StripCounter {
 public:
  StripCounter(const cpu::TiledPredicate& predicate, const Padding& padding, const cpu::Fold& fold)
      : tiling_(predicate.tiling), tester_(predicate, padding), fold_(fold), space_(size_) {}

  const uint32_t* count(int64_t first, int64_t last) {
    std::fill_n(totals_, fold_.reach(size_), 0);
    for (; first < last; first += cpu::Fold::kLargest) {
      const cpu::Tile top = tiling_[first];
      tester_.test(top, columns_);
      std::fill(columns_ + top.size, columns_ + size_, 0);
      for (int64_t index = first + 1; index < std::min(first + cpu::Fold::kLargest, last);
           ++index) {
        const cpu::Tile tile = tiling_[index];
        tester_.test(tile, flags_);
        cpu::vectorized([&] { cpu::add_to(flags_, tile.size, columns_); });
      }
      fold_.add(columns_, totals_, space_);
    }
    return totals_;
  }

 private:
  alignas(64) uint8_t flags_[Tiling::kLargest];
  alignas(64) uint8_t columns_[Tiling::kLargest];
  alignas(64) uint32_t totals_[Tiling::kLargest];
  const Tiling& tiling_;
  int size_ = tiling_.size();
  cpu::Tester tester_;
  const cpu::Fold& fold_;
  cpu::Fold::Space space_;
};

}  // namespace

void Count::run(const ThreadPool& pool) const {
  const IndexArray array(counts, product(call.loop()) / std::max<int64_t>(counts.size(), 1));
  const cpu::TiledPredicate predicate(call, cpu::TiledPredicate::Order::kByCounts);
  const Tiling& tiling = predicate.tiling;
  const cpu::Fold fold(tiling.shape(), counts.strides);
  const Indexer origins = tiling.origins(counts.strides);
  const int64_t grain = predicate.grain(pool);
  const bool has_whole_strips = tiling.count() > 0 && grain % tiling.depth() == 0;
  if (!has_whole_strips && counts.size() > 0)
    std::memset(array.data, 0, array.bytes(counts.size()));
  cpu::parallel_for(pool, tiling.count(), grain, [&](int64_t first, int64_t last) {
    StripCounter counter(predicate, padding, fold);
    for (int64_t end = 0; first < last; first = end) {
      end = std::min(last, round_up(first + 1, tiling.depth()));
      const uint32_t* totals = counter.count(first, end);
      const int size = fold.reach(tiling[first].size);
      const IndexArray own = array.from(origins.offset(first));
      if (end - first == tiling.depth()) {
        own.with_elements(
            [&](auto* out) { cpu::vectorized([=] { std::copy_n(totals, size, out); }); });
        continue;
      }
      for (int i = 0; i < size; ++i) {
        if (totals[i] != 0) own.add(i, totals[i]);
      }
    }
  });
}

}  // namespace gpuops
