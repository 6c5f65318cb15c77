#include "ops/histogram/histogram.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "ops/order/cpu/reader.h"
#include "runtime/cpu/parallel.h"

namespace gpuops {
namespace {

using cpu::kKeyBlock;

constexpr int64_t kElementsPerTask = int64_t{1} << 17;
constexpr int kFoundAtOnce = 64;
// Neighbouring elements count into different copies of a few bins. Otherwise each would wait for
// the one before, if they are equal.
constexpr int kCopies = 4;
constexpr int kMostCopiedBins = 1 << 10;

template <class Key>
void make_bins(const BinMaker& maker, const BinTables<Key>& tables, int64_t slice) {
  Binning<Key>& binning = tables.binnings[slice] = maker.binning<Key>(slice);
  for (int edge = 0; edge < tables.length; ++edge) {
    if (!maker.add_edge(slice, edge, binning.guess, tables.starts(slice))) {
      binning.way = Binning<Key>::Way::kBySearch;
    }
  }
}

// Calls `add(bins)` with kFoundAtOnce at a time. What does not count is in the bin after the last.
template <class Key, class Add>
void find_bins(const Histogram& op, const BinTables<Key>& tables, int64_t slice, int64_t begin,
               int64_t end, Add add) {
  cpu::vectorized([&] {
    const cpu::SliceReader<Key> reader(op.slices, slice);
    const Binning<Key> binning = tables.binnings[slice];
    const int beyond = op.maker.bins;
    alignas(64) Key keys[kKeyBlock / kFoundAtOnce][kFoundAtOnce];
    for (int64_t first = begin; first < end; first += kKeyBlock) {
      Key* all = &keys[0][0];
      const auto count = static_cast<int>(reader.read(first, std::min(kKeyBlock, end - first), all));
      std::fill(all + count, all + round_up(count, kFoundAtOnce), 0);
      for (int done = 0; done < count; done += kFoundAtOnce) {
        const auto& own = keys[done / kFoundAtOnce];
        alignas(64) int bins[kFoundAtOnce];
        binning.find(op.maker.type, tables.starts(slice), own, bins);
        for (int i = 0; i < kFoundAtOnce; ++i) {
          bins[i] = binning.counts(own[i]) & (done + i < count) ? bins[i] : beyond;
        }
        add(bins);
      }
    }
  });
}

template <class Key>
void count_part(const Histogram& op, const BinTables<Key>& tables, int64_t slice, int64_t begin,
                int64_t end) {
  const int64_t bins = op.maker.bins;
  if (bins > end - begin) {
    return find_bins(op, tables, slice, begin, end, [&](const int (&found)[kFoundAtOnce]) {
      for (const int bin : found) {
        if (bin != bins) op.counts.add(slice * bins + bin, 1);
      }
    });
  }
  const int64_t pitch = bins <= kMostCopiedBins ? bins + 1 : 0;
  std::vector<uint32_t> own((kCopies - 1) * pitch + bins + 1);
  find_bins(op, tables, slice, begin, end, [&](const int (&found)[kFoundAtOnce]) {
    for (int i = 0; i < kFoundAtOnce; ++i) ++own[i % kCopies * pitch + found[i]];
  });
  for (int64_t bin = 0; bin < bins; ++bin) {
    uint32_t count = own[bin];
    for (int copy = 1; pitch > 0 && copy < kCopies; ++copy) count += own[copy * pitch + bin];
    if (count != 0) op.counts.add(slice * bins + bin, count);
  }
}

}  // namespace

void Histogram::run(const ThreadPool& pool) const {
  if (slices.count == 0 || maker.bins == 0) return;
  std::memset(counts.data, 0, counts.bytes(slices.count * maker.bins));
  // A part has enough elements to repay its own counts, and too few to overflow them.
  const int64_t part = std::clamp<int64_t>(int64_t{16} * maker.bins, kElementsPerTask, INT32_MAX);
  with_key_type(maker.type, [&]<class Key>(Key) {
    const BinTables<Key> tables(*this);
    const int64_t grain = kElementsPerTask / (slices.length + maker.bins);
    cpu::parallel_for(pool, slices.count, grain, [&](int64_t first, int64_t last) {
      for (int64_t slice = first; slice < last; ++slice) {
        make_bins(maker, tables, slice);
        cpu::parallel_for(pool, slices.length, part, [&](int64_t begin, int64_t end) {
          count_part(*this, tables, slice, begin, end);
        });
      }
    });
  });
}

}  // namespace gpuops
