// A block marks its tile's outliers, and then adds up each slice's marks, many at a time. Threads
// that stay with the same slices count as they go instead.
#include <algorithm>
#include <bit>
#include <type_traits>

#include "ops/outliers/count.h"
#include "ops/outliers/cuda/lane_counts.cuh"
#include "ops/outliers/cuda/marks.cuh"
#include "ops/outliers/cuda/short_counts.cuh"
#include "runtime/cuda/device.h"
#include "runtime/cuda/zeroing.cuh"
#include "slices/index_array.h"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kMostBatches = 16;
// With such short slices, small tiles let some blocks read while others write.
constexpr int kShortSlice = 16, kShortBatches = 4;
// Of slices for which strips pay.
constexpr int kShortestInStrips = 8;
constexpr int kMostSums = 1024;
// Tall strips have few sums to add to their counters.
constexpr int kStripRows = 64;

// A block may take so many tiles in turn. With more, it pays to let the GPU deal them out. Spans
// are less even than strips, since a row's last may be short.
template <class Tiles>
constexpr int kMostTurns = std::is_same_v<Tiles, Strips> ? 8 : 3;

// The result of a count, in a slicing that gives each slice one counter.
struct Counters {
  int64_t size;
  // Whether no two slices share one.
  bool are_distinct;
  IndexArray array;
  Indexer indexer;  // Indexed by slice.

  Counters(const Buffer& buffer, const Slicing& slicing)
      : size(buffer.size()),
        are_distinct(size == product(slicing.kept)),
        array(buffer, slicing.size() / std::max<int64_t>(size, 1)),
        indexer(slicing.kept, buffer.strides) {}
};

// The marks of a tile, as some matrices with a column for each slice.
struct Matrices {
  int count;
  int rows;
  int columns;
  int first_bit;
  int pitch;
  // Row r starts (phase + r * skew) % lanes bits late.
  int phase, skew, lanes;
  int64_t first_slice;  // Of the panel.
  int64_t first_column;
};

enum class Summed { kMarksOfSpan, kMarksOfStrip, kLaneCounts };

// How a block's threads share the slices of a tile, and where their sums go.
class Summing {
 public:
  // A tile has up to so many matrices, rows and columns.
  Summing(const Buffer& counts, const Slicing& slicing, bool owns, int64_t matrices, int64_t rows,
          int columns, Summed summed)
      : counters_(counts, slicing),
        panel_(static_cast<int>(std::min<int64_t>(slicing.panel(), Marks::kMost))),
        rows_(static_cast<int>(rows)),
        slices_(static_cast<int>(matrices * columns)),
        inner_(slicing.inner),
        owns_(owns && counters_.are_distinct),
        is_narrow_(summed == Summed::kMarksOfSpan && columns <= kWidestNarrow),
        threads_across_(is_narrow_ ? columns : ceil_div(columns, 32) * 8),
        stride_(round_up(32, columns)) {
    for (int bit = 0; bit < 32; bit += columns) pattern_ |= 1u << bit;
    const int64_t steps = is_narrow_ ? ceil_div<int64_t>(rows * columns, stride_) : rows;
    const int64_t spare = kThreads / (matrices * threads_across_.value());
    // A wide tile's threads count in bytes.
    const int64_t fewest =
        is_narrow_ ? 1 : std::bit_ceil<uint64_t>(ceil_div<int64_t>(rows, UINT8_MAX));
    part_bits_ = summed == Summed::kLaneCounts
                     ? 0
                     : std::bit_width<uint64_t>(std::max(std::min(spare, steps / 2), fewest)) - 1;
    by_counter_ = !owns_ && counters_.size <= std::min<int64_t>(kMostSums, 8 * slices_);
    folds_ = !by_counter_ && slicing.inner < std::min(columns, +kMostSums);
    sums_ = static_cast<int>(by_counter_      ? counters_.size
                             : folds_         ? slicing.inner
                             : part_bits_ > 0 ? slices_
                                              : 0);
    require(sums_ <= kMostSums, "a tile has too many slices");
  }

  // Otherwise the counters must start at zero.
  bool owns_counters() const { return owns_; }

  __device__ void clear(uint32_t* sums) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < sums_; i += kThreads) sums[i] = 0;
  }

  template <int kCount>
  __device__ Matrices matrices(const Span<kCount>& span) const {
    const int length = max(span.length - span.lead, 0);
    const auto inner = static_cast<int>(inner_.value());
    const int rows = inner == 1 ? min(length, panel_.value()) : rows_;
    return {max(panel_.quotient(length), 1), rows, inner, span.lead, inner, 0, 0, 1,
            int64_t{span.panel} * slices_,   0};
  }

  template <int kCount>
  __device__ Matrices matrices(const Strip<kCount>& strip) const {
    return {1,
            strip.height,
            strip.width,
            0,
            strip.all.row_packs * kCount,
            static_cast<int>(strip.corner),
            static_cast<int>(strip.all.pitch),
            kCount,
            strip.panel * inner_.value(),
            strip.left};
  }

  // The whole block must call this.
  template <class Found>
  __device__ void add_up(const Found& found, const Matrices& own, uint32_t* sums) const {
    if (owns_ && sums_ == 0) {
      const IndexArray own_counters = counters_.array.from(own.first_slice + own.first_column);
      return for_each_part(found, own,
                           [&](int slice, uint32_t sum) { own_counters.store(slice, sum); });
    }
    const auto in_panel = [&](int slice) {
      const int64_t column = own.first_column + slice;
      return own.count == 1 && column >= inner_.value() ? inner_.remainder(column) : column;
    };
    const auto offset_at = [&](int64_t column) {
      return counters_.indexer.offset(own.first_slice + column);
    };
    const auto take = [&](int slice, uint32_t sum) {
      if (sum == 0) return;
      if (sums_ == 0) return counters_.array.add(offset_at(in_panel(slice)), sum);
      atomicAdd(sums + (by_counter_ ? offset_at(in_panel(slice))
                        : folds_    ? in_panel(slice)
                                    : slice),
                sum);
    };

    if constexpr (!std::is_same_v<Found, Marks>) {
      for_each_part(found, own, take);
    } else if (panel_.value() == 1 && !owns_) {
      for_each_mark(found, own, [&](int slice) { take(slice, 1); });
    } else if (own.count * own.columns == 1 && sums_ > 0) {
      const uint32_t sum = warp_sum(narrow_sum(found, own, 0, 0, threadIdx.x, kThreads));
      if (lane_index() == 0) take(0, sum);
    } else {
      for_each_part(found, own, take);
    }
    if (sums_ == 0) return;
    __syncthreads();
#pragma unroll 1
    for (int i = threadIdx.x; i < (by_counter_ || folds_ ? sums_ : own.count * own.columns);
         i += kThreads) {
      if (owns_) {
        counters_.array.store(own.first_slice + own.first_column + i, sums[i]);
      } else if (sums[i] != 0) {
        counters_.array.add(by_counter_ ? i : offset_at(folds_ ? i : in_panel(i)), sums[i]);
      }
    }
  }

 private:
  // Up to this many columns, a word holds several marks of a slice. With more, a thread takes four
  // columns that lie 8 apart, and keeps their sums in the bytes of a register.
  static constexpr int kWidestNarrow = 10;

  template <class Take>
  __device__ static void for_each_mark(const Marks& marks, const Matrices& own, Take take) {
#pragma unroll 1
    for (int word = threadIdx.x; 32 * word < own.first_bit + own.count; word += kThreads) {
#pragma unroll 1
      for (uint32_t left = marks.words[word]; left != 0; left &= left - 1) {
        take(32 * word + __ffs(left) - 1 - own.first_bit);
      }
    }
  }

  __device__ uint32_t narrow_sum(const Marks& marks, const Matrices& own, int matrix, int column,
                                 int part, int parts) const {
    const int bits = own.rows * own.columns;
    uint32_t sum = 0;
#pragma unroll 1
    for (int bit = column + part * stride_; bit < bits; bit += parts * stride_) {
      const uint32_t inside = __funnelshift_lc(~0u, 0, bits - bit);
      sum += __popc(marks.from(own.first_bit + matrix * bits + bit) & pattern_ & inside);
    }
    return sum;
  }

  template <class Take>
  __device__ void for_each_part(const Marks& marks, const Matrices& own, Take take) const {
    const int parts = 1 << part_bits_;
#pragma unroll 1
    for (int item = threadIdx.x; item < own.count * parts * threads_across_.value();
         item += kThreads) {
      const int row_item = threads_across_.quotient(item);
      const int across = item - row_item * threads_across_.value();
      const int matrix = row_item >> part_bits_;
      const int part = row_item & (parts - 1);
      if (is_narrow_) {
        take(matrix * own.columns + across, narrow_sum(marks, own, matrix, across, part, parts));
        continue;
      }
      const int column = across / 8 * 32 + across % 8;
      if (column >= own.columns) continue;
      const int first = own.first_bit + matrix * own.rows * own.pitch + column;
      uint32_t bytes = 0;
#pragma unroll 2
      for (int row = part; row < own.rows; row += parts) {
        const int late = (own.phase + row * static_cast<uint32_t>(own.skew)) & (own.lanes - 1);
        bytes += marks.from(first + row * own.pitch + late) & kEachByte;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int slice = column + 8 * i;
        if (slice < own.columns) take(matrix * own.columns + slice, bytes >> 8 * i & 255);
      }
    }
  }

  template <class Bits, class Take>
  __device__ static void for_each_part(const LaneCounts<Bits>& counts, const Matrices& own,
                                       Take take) {
#pragma unroll 1
    for (int column = threadIdx.x; column < own.columns; column += kThreads)
      take(column, counts.sum((own.phase & (own.lanes - 1)) + column, own.pitch));
  }

  Counters counters_;
  NarrowDivisor panel_;
  int rows_;
  int slices_;
  Divisor inner_;
  bool owns_;
  bool is_narrow_;
  NarrowDivisor threads_across_;
  int stride_;
  uint32_t pattern_ = 0;
  int part_bits_;
  // The sums in shared memory: one for each counter, for each slice of the tile, or none. A strip
  // that has the same slice in several columns *folds* those.
  bool by_counter_, folds_;
  int sums_;
};

template <class Found, class Test>
__global__ void __launch_bounds__(kThreads, kResidentTests)
    count_in_tiles(const __grid_constant__ Test test, const __grid_constant__ Padding padding,
                   const __grid_constant__ Summing summing,
                   const __grid_constant__ Zeroing zeroing) {
  __shared__ Found found;
  __shared__ uint32_t sums[kMostSums];
  auto wait_for_zeros = zeroing.start();
#pragma unroll 1
  for (unsigned index = blockIdx.x;; index += gridDim.x) {
    summing.clear(sums);
    found.set(test, index, padding);
    if (index == blockIdx.x) wait_for_zeros();
    summing.add_up(found, summing.matrices(test.tile(index)), sums);
    if (index + gridDim.x >= test.tiles.count) return;
    __syncthreads();
  }
}

// `both` is the best slicing that the bounds and the counts share. A tile has at most so many
// batches. Unless that number `is_final`, it may take fewer, so as to fill the last wave of blocks.
template <class Bits>
void launch_tiles(const Count& op, const Slicing& both, int most, bool is_final,
                  CudaStream stream) {
  constexpr int kCount = kLanes<Bits>;
  const auto run = [&]<class Found, class Test>(std::type_identity<Found>, const Test& test,
                                                const Summing& summing) {
    const auto kernel = count_in_tiles<Found, Test>;
    allow_most_shared_memory(kernel);
    LaunchShape shape = test.launch_shape();
    const int64_t resident = resident_blocks(kernel, kThreads, shape.shared_bytes);
    const int64_t waves = ceil_div(shape.blocks, resident);
    const int batches = batches_per_tile<Bits>(test.predicate, most);
    if (!is_final && batches > kShortBatches && waves > 1 &&
        shape.blocks < waves * resident - resident / 2) {
      const auto fewer = static_cast<int>(ceil_div(batches * shape.blocks, waves * resident));
      return launch_tiles<Bits>(op, both, fewer, true, stream);
    }
    Zeroing zeroing;
    if (!summing.owns_counters()) {
      zeroing = Zeroing(op.counts.data, op.counts.size() * op.counts.type.bytes, shape,
                        kMostTurns<decltype(test.tiles)>, resident, stream);
    }
    launch(kernel, shape, stream, test, op.padding, summing, zeroing);
  };
  const auto suits_strips = [](const Slicing& each) { return Strips::suit(each, kCount); };
  const Slicings of_bounds = slicings_of_bounds(op.call);
  const Slicing& bounds = for_spans<Bits>(of_bounds);
  const int batch = kBatchPacks * kCount;
  const int span = batches_per_tile<Bits>(Predicate(op.call, bounds), most) * batch;
  // A span holds whole panels, or else a part of one row.
  const auto whole_in_span = [&](const Slicing& each) {
    return (each.panel() % kCount == 0 ? span : span - kCount + 1) / each.panel();
  };
  const Buffer* const counts[] = {&op.counts};
  const Slicings of_counts(op.call.loop(), counts);
  const Slicing& counted = of_counts.best([&](const Slicing& each) {
    return !suits_strips(each) || (4 * each.inner <= batch && whole_in_span(each) > 0);
  });

  // Strips need slices that both share. They pay if spans would meet much shorter ones.
  if (suits_strips(both) && both.length > std::min(counted.length, bounds.length) &&
      (counted.length < both.length || both.length >= kShortestInStrips)) {
    const auto test = strip_test<Bits>(op.call, both, most, kStripRows);
    const Strips& strips = test.tiles;
    const auto summing = [&](Summed summed) {
      return Summing(op.counts, both, strips.hold_whole_slices(), 1, strips.height, strips.width,
                     summed);
    };
    if (strips.goes_down && !op.padding.exists())
      return run(std::type_identity<LaneCounts<Bits>>(), test, summing(Summed::kLaneCounts));
    return run(std::type_identity<Marks>(), test, summing(Summed::kMarksOfStrip));
  }

  const int64_t matrices = std::max<int64_t>(whole_in_span(counted), 1);
  run(std::type_identity<Marks>(),
      span_test<Bits>(op.call, bounds, most, matrices * counted.panel()),
      Summing(op.counts, counted, whole_in_span(counted) > 0, matrices,
              std::min<int64_t>(counted.length, span), static_cast<int>(counted.inner),
              Summed::kMarksOfSpan));
}

}  // namespace
}  // namespace cuda

void Count::run(CudaStream stream) const {
  if (product(call.loop()) == 0) {
    return cuda::clear(counts.data, counts.size() * counts.type.bytes, stream);
  }
  const Slicings slicings = slicings_of_bounds(call, &counts);
  const Slicing& both = slicings.best();
  if (cuda::launch_short_counts(*this, both, stream)) return;
  const bool are_short = product(call.loop()) <= cuda::kShortSlice * counts.size();
  with_width(call.operand("x").type, [&]<class Bits>(Bits) {
    const int most = std::min(are_short ? cuda::kShortBatches : cuda::kMostBatches,
                              int{cuda::Marks::kMostBatches<Bits>});
    cuda::launch_tiles<Bits>(*this, both, most, false, stream);
  });
}

}  // namespace gpuops
