#include "ops/histogram/histogram.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/cpu/parallel.h"
#include "slices/cpu/reader.h"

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
  Binning<Key>& binning = tables.binnings[slice] =
      maker.binning<Key>(slice, maker.edges.are_too_fine(slice));
  for (int edge = 0; edge < tables.length; ++edge) {
    if (!maker.add_edge(slice, edge, binning, tables.starts(slice))) {
      binning.way = Binning<Key>::Way::kBySearch;
    }
  }
}

// Calls `add(slots)` with kFoundAtOnce at a time.
template <class Key, class Add>
void find_slots(const Histogram& op, const BinTables<Key>& tables, int64_t slice, int64_t begin,
                int64_t end, Add add) {
  cpu::vectorized([&] {
    const cpu::SliceReader<Key> reader(op.slices, slice);
    const Binning<Key> binning = tables.binnings[slice];
    alignas(64) Key keys[kKeyBlock];
    for (int64_t first = begin; first < end; first += kKeyBlock) {
      const int64_t count = reader.read(first, std::min(kKeyBlock, end - first), keys);
      std::fill(keys + count, keys + round_up<int64_t>(count, kFoundAtOnce), 0);
      for (int64_t done = 0; done < count; done += kFoundAtOnce) {
        alignas(64) Key own[kFoundAtOnce];
        alignas(64) int slots[kFoundAtOnce];
        std::copy_n(keys + done, kFoundAtOnce, own);
        binning.find(op.maker.type, tables.starts(slice), own, slots);
        if (count - done < kFoundAtOnce) std::fill(slots + (count - done), std::end(slots), 0);
        add(slots);
      }
    }
  });
}

template <class Key>
void count_part(const Histogram& op, const BinTables<Key>& tables, int64_t slice, int64_t begin,
                int64_t end) {
  const int64_t bins = op.maker.bins;
  if (bins > end - begin) {
    find_slots(op, tables, slice, begin, end, [&](const int (&slots)[kFoundAtOnce]) {
      for (const int slot : slots) {
        if (slot > 0 && slot <= bins) op.counts.add(slice * bins + slot - 1, 1);
      }
    });
    return;
  }
  const int64_t pitch = bins <= kMostCopiedBins ? bins + 2 : 0;
  std::vector<uint32_t> own((kCopies - 1) * pitch + bins + 2);
  find_slots(op, tables, slice, begin, end,
             [pitch, counts = own.data()](const int (&slots)[kFoundAtOnce]) {
               for (int i = 0; i < kFoundAtOnce; i += kCopies) {
                 for (int copy = 0; copy < kCopies; ++copy)
                   ++counts[copy * pitch + slots[i + copy]];
               }
             });
  for (int64_t slot = 1; slot <= bins; ++slot) {
    uint32_t count = own[slot];
    for (int copy = 1; pitch > 0 && copy < kCopies; ++copy) count += own[copy * pitch + slot];
    if (count != 0) op.counts.add(slice * bins + slot - 1, count);
  }
}

template <class Number, class Key>
void number_part(const Histogram& op, const BinTables<Key>& tables, int64_t slice, int64_t begin,
                 int64_t end) {
  Number* numbers = static_cast<Number*>(op.numbers->data) + slice * op.slices.length;
  find_slots(op, tables, slice, begin, end, [&](const int (&slots)[kFoundAtOnce]) {
    const int64_t count = std::min<int64_t>(kFoundAtOnce, end - begin);
    for (int i = 0; i < count; ++i) numbers[begin + i] = static_cast<Number>(slots[i] - 1);
    begin += count;
  });
}

}  // namespace

void Histogram::run(const ThreadPool& pool) const {
  if (slices.count == 0 || maker.bins == 0) return;
  if (numbers == nullptr) std::memset(counts.data, 0, counts.bytes(slices.count * maker.bins));
  // A part has enough elements to repay its own counts, and too few to overflow them.
  const int64_t part = std::clamp<int64_t>(int64_t{16} * maker.bins, kElementsPerTask, INT32_MAX);
  with_key_type(maker.type, [&]<class Key>(Key) {
    const BinTables<Key> tables(*this);
    const int64_t grain = kElementsPerTask / (slices.length + maker.bins);
    cpu::parallel_for(pool, slices.count, grain, [&](int64_t first, int64_t last) {
      for (int64_t slice = first; slice < last; ++slice) {
        make_bins(maker, tables, slice);
        cpu::parallel_for(pool, slices.length, part, [&](int64_t begin, int64_t end) {
          if (numbers == nullptr) return count_part(*this, tables, slice, begin, end);
          numbers->type.bytes == 2 ? number_part<uint16_t>(*this, tables, slice, begin, end)
                                   : number_part<uint32_t>(*this, tables, slice, begin, end);
        });
      }
    });
  });
}

}  // namespace gpuops
