#include <optional>
#include <type_traits>

#include "ops/outliers/cuda/direct.cuh"
#include "ops/outliers/cuda/tile_test.cuh"
#include "ops/outliers/mask.h"
#include "runtime/cuda/device.h"

namespace gpuops {
namespace cuda {
namespace {

// A strip should repay its table. Short spans keep the reads and writes of the GPU close together.
constexpr int kStripBatches = 8;
constexpr int kStripRows = 16;
constexpr int kSpanBatches = 4;

template <class Bits, class Test>
__device__ __noinline__ void write_irregular(const Test& test, uint8_t* mask) {
  test.irregular(blockIdx.x, [&](const Path& path, int step, uint32_t lanes, Flags<Bits> flags) {
    uint8_t* first = mask + path.index[step];
    if (__popc(lanes) == kLanes<Bits> && is_aligned(first, kLanes<Bits>)) {
      *reinterpret_cast<FlagBytes<Bits>*>(first) = flags.bytes;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane) {
      if (lanes >> lane & 1) first[lane] = flags.bytes[lane];
    }
  });
}

// A span needs fewer registers, and one more block hides the wait for a large table.
template <class Bits, class Test>
constexpr int resident_blocks() {
  return kResidentTests + (sizeof(Bits) < 8 && std::is_same_v<decltype(Test::tiles), Spans>);
}

// Two strips may both write the pack between them, with the same flags.
template <class Bits, class Test>
__global__ void __launch_bounds__(kThreads, resident_blocks<Bits, Test>())
    write_mask(const __grid_constant__ Test test, uint8_t* mask) {
  const auto tile = test.tile(blockIdx.x);
  const Path path = tile.path(threadIdx.x);
  uint8_t* next = mask + path.index.first;
  const bool has_more = test.regular(tile, path, [&](bool is_regular, Flags<Bits> flags) {
    if (is_regular) *reinterpret_cast<FlagBytes<Bits>*>(next) = flags.bytes;
    next += path.index.step;
  });
  if (has_more) write_irregular<Bits>(test, mask);
}

template <class Bits>
__global__ void __launch_bounds__(kThreads, sizeof(Bits) == 2 ? 6 : 5)
    write_mask_directly(const __grid_constant__ DirectTest<Bits> test,
                        const __grid_constant__ FlatTiles tiles, uint8_t* mask) {
  test.write(tiles.path<DirectTest<Bits>::kCount>(blockIdx.x, threadIdx.x), mask);
}

// Returns whether the call suits it.
template <class Bits>
bool launch_directly(const Mask& op, const Slicing& bounds, CudaStream stream) {
  const Predicate predicate(op.call, bounds);
  // An array of radii costs each element another load and conversion.
  const bool pays = predicate.radius.indexer.is_constant() || bounds.length <= 3;
  if (!pays || !DirectTest<Bits>::suits(predicate, bounds) || !is_aligned(op.flags, kPackBytes))
    return false;
  const FlatTiles tiles(bounds, DirectTest<Bits>::kCount);
  launch(write_mask_directly<Bits>, {tiles.count(), kThreads}, stream,
         DirectTest<Bits>(predicate, bounds), tiles, op.flags);
  return true;
}

template <class Bits>
void launch_mask(const Mask& op, CudaStream stream) {
  const auto run = [&]<class Test>(Test test) {
    if (!is_aligned(op.flags, kLanes<Bits>)) test.walk.make_irregular();
    const auto kernel = write_mask<Bits, Test>;
    allow_most_shared_memory(kernel);
    launch(kernel, test.launch_shape(), stream, test, op.flags);
  };
  const Slicings slicings = slicings_of_bounds(op.call);
  const Slicing& bounds = slicings.best();
  const bool fills_strip = bounds.panel() > int64_t{kStripBatches} * kBatchPacks * kLanes<Bits>;
  std::optional<TileTest<Bits, Strips, StripTable>> in_strips;
  if (Strips::suit(bounds, kLanes<Bits>) && (fills_strip || &bounds != &for_spans<Bits>(slicings)))
    in_strips = strip_test<Bits>(op.call, bounds, kStripBatches, kStripRows);

  // An entry of a table costs as much as testing a few elements directly. A strip that threads go
  // along has few rows, and looks its entries up again in each.
  const bool goes_along = in_strips && !in_strips->tiles.goes_down && sizeof(Bits) > 1;
  if ((bounds.length <= 6 || goes_along) && launch_directly<Bits>(op, bounds, stream)) return;
  if (in_strips) return run(*in_strips);
  run(span_test<Bits>(op.call, bounds, kSpanBatches, bounds.size()));
}

}  // namespace
}  // namespace cuda

void Mask::run(CudaStream stream) const {
  if (product(call.loop()) == 0) return;
  with_width(call.operand("x").type,
             [&]<class Bits>(Bits) { cuda::launch_mask<Bits>(*this, stream); });
}

}  // namespace gpuops
