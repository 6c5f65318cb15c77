#include "ops/outliers/count.h"

#include <algorithm>
#include <cstring>
#include <mutex>
#include <type_traits>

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

  // Sets a total for each slice that the tiles reach.
  template <class Total>
  void count(int64_t first, int64_t last, Total* totals) {
    const int slices = fold_.reach(tiling_[first].size);
    for (int64_t begin = first; begin < last; begin += most_tiles_) {
      const auto put = [&](const auto* sums) {
        cpu::vectorized([=, is_first = begin == first] {
          is_first ? void(std::copy_n(sums, slices, totals)) : cpu::add_to(sums, slices, totals);
        });
      };
      stack(begin, std::min(begin + most_tiles_, last));
      fold_.changes_nothing() ? put(columns_) : put(fold_(columns_, space_));
    }
  }

 private:
  void stack(int64_t first, int64_t last) {
    const cpu::Tile top = tiling_[first];
    tester_.test(top, columns_);
    std::fill(columns_ + top.size, columns_ + size_, 0);
    for (int64_t index = first + 1; index < last; ++index) {
      const cpu::Tile tile = tiling_[index];
      tester_.test(tile, flags_);
      cpu::vectorized([&] { cpu::add_to(flags_, tile.size, columns_); });
    }
  }

  alignas(64) uint8_t flags_[Tiling::kLargest];
  alignas(64) uint8_t columns_[Tiling::kLargest];
  const Tiling& tiling_;
  int size_ = tiling_.size();
  cpu::Tester tester_;
  const cpu::Fold& fold_;
  cpu::Fold::Space space_;
  // So that a column's sum has 8 bits, and a slice's 16.
  int most_tiles_ = std::min(UINT8_MAX, UINT16_MAX / (size_ / fold_.reach(size_)));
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
  std::mutex shared_strips;
  cpu::parallel_for(pool, tiling.count(), grain, [&](int64_t first, int64_t last) {
    StripCounter counter(predicate, padding, fold);
    for (int64_t end = 0; first < last; first = end) {
      end = std::min(last, round_up(first + 1, tiling.depth()));
      array.from(origins.offset(first)).with_elements([&]<class Index>(Index* own) {
        auto* out = reinterpret_cast<std::make_unsigned_t<Index>*>(own);
        if (end - first == tiling.depth()) return counter.count(first, end, out);
        uint32_t totals[Tiling::kLargest];
        counter.count(first, end, totals);
        const std::scoped_lock lock(shared_strips);
        cpu::vectorized([&] { cpu::add_to(totals, fold.reach(tiling[first].size), out); });
      });
    }
  });
}

}  // namespace gpuops
