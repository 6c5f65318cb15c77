// A thread tallies a piece, one object at a time. Its block combines the tallies of each object, so
// that device memory sees an object once for each tile.
#include <algorithm>
#include <utility>

#include "numeric/divisor.h"
#include "ops/segment/cuda/atomics.cuh"
#include "ops/segment/objects.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops::segment {
namespace {

using namespace cuda;

constexpr uint32_t kNoPlace = UINT32_MAX;

// A block's tile is a box of pieces, along the image's axes and then the stack.
struct PieceTiles {
  struct Side {
    // Those of a thread's index that give its piece, and the pixels from one to the next.
    int shift = 0, bits = 0;
    uint32_t pitch = 1;
    uint32_t extent;
    int64_t stride;
    NarrowDivisor tiles;

    // Takes the side's part off a tile's index, and returns where the tile starts.
    __device__ uint32_t start(int& tile) const { return (tiles.peel(tile) << bits) * pitch; }
    __device__ uint32_t within() const { return (threadIdx.x >> shift & low_bits(bits)) * pitch; }
  };

  Side sides[kMostAxes + 1];
  // Along which the pieces lie.
  int axis;
  int64_t count = 1;

  explicit PieceTiles(const LabelledImages& images) {
    // Lanes are to read neighbouring pixels, so pieces lie across the rows if there are enough.
    const int64_t* extents = images.extents;
    axis = extents[1] >= kPiecePixels   ? 1
           : extents[0] >= kPiecePixels ? 0
                                        : std::max_element(extents, extents + kMostAxes) - extents;
    sides[axis].pitch = kPiecePixels;
    constexpr int kInMemory[] = {2, 1, 0, kMostAxes};
    const auto pieces = [](const Side& own) { return ceil_div<int64_t>(own.extent, own.pitch); };
    int64_t stride = 1;
    for (const int i : kInMemory) {
      sides[i].extent = i == kMostAxes ? images.count : extents[i];
      sides[i].stride = std::exchange(stride, stride * sides[i].extent);
    }
    int left = bit_width(kThreads - 1);
    // A tile that is about square cuts the fewest objects.
    for (const int most : {6, left}) {
      for (const int i : kInMemory) {
        const int bits = std::min({bit_width(pieces(sides[i]) - 1), most, sides[i].bits + left});
        left -= bits - sides[i].bits, sides[i].bits = bits;
      }
    }
    sides[kMostAxes].bits += left;
    for (int shift = 0; const int i : kInMemory) {
      sides[i].shift = std::exchange(shift, shift + sides[i].bits);
      const int64_t tiles = ceil_div(pieces(sides[i]), int64_t{1} << sides[i].bits);
      sides[i].tiles = NarrowDivisor(static_cast<int>(tiles));
      count *= tiles;
    }
  }
};

template <class Total>
__device__ Total from_later_lane(Total total, int distance) {
#pragma unroll
  for (auto& cell : total.cells) cell = __shfl_down_sync(kWholeWarp, cell, distance);
  return total;
}

// Lanes that return true have been given the tallies of others with their place: all of those if
// the warp has one place, and otherwise of up to kWidest neighbours.
template <int kWidest, class Tally>
__device__ bool combine_lanes(uint32_t place, Tally& own) {
  const uint32_t greatest = max_of_lanes(place + 1, kWarp) - 1;
  const uint32_t members = __ballot_sync(kWholeWarp, place == greatest);
  if (__all_sync(kWholeWarp, place == greatest || place == kNoPlace)) {
#pragma unroll
    for (auto& cell : own.sums.cells) cell = warp_sum(cell);
#pragma unroll
    for (auto& cell : own.maxima.cells) cell = max_of_lanes(cell, kWarp);
    return greatest != kNoPlace && lane_index() == lowest_bit(members);
  }
  if (kWidest == 1) return place != kNoPlace;
  const uint32_t previous = __shfl_up_sync(kWholeWarp, place, 1);
  const bool is_first = (lane_index() & (kWidest - 1)) == 0 || previous != place;
  const uint32_t later = __ballot_sync(kWholeWarp, is_first || place == kNoPlace) >> 1;
  const int reach = lowest_bit((later | 1u << (kWarp - 1)) >> lane_index());
#pragma unroll 1
  for (int distance = 1; __any_sync(kWholeWarp, distance <= reach); distance *= 2) {
    const Tally other{from_later_lane(own.sums, distance), from_later_lane(own.maxima, distance)};
    if (distance <= reach) own.combine(other);
  }
  return is_first && place != kNoPlace;
}

template <class Pass>
__global__ void __launch_bounds__(kThreads)
    tally_tiles(const __grid_constant__ LabelledImages images,
                const __grid_constant__ PieceTiles tiles, const __grid_constant__ Pass pass,
                const Tallies<typename Pass::Tally> tallies) {
  using OfTile = Pass::OfTile;
  Indices corner;
  Piece piece{{}, tiles.axis};
  int tile = blockIdx.x;
  int64_t offset = 0;
  uint32_t length = kPiecePixels, first_place = 0;
#pragma unroll
  for (int i : {2, 1, 0, int{kMostAxes}}) {
    const PieceTiles::Side& side = tiles.sides[i];
    const uint32_t start = side.start(tile), within = side.within(), room = side.extent - start;
    offset += (start + within) * side.stride;
    length = within >= room ? 0 : i == tiles.axis ? min(length, room - within) : length;
    if (i < kMostAxes) corner[i] = start, piece.corner[i] = within;
    if (i == kMostAxes) first_place = (start + within) * images.objects;
  }
  Pixels pixels(images, pass, offset, tiles.sides[tiles.axis].stride, length);

  // A hash table, with a slot for each thread.
  __shared__ uint32_t places[kThreads];
  __shared__ OfTile of_tile[kThreads];
  places[threadIdx.x] = kNoPlace;
  of_tile[threadIdx.x] = {};
  if (!__syncthreads_or(pixels.has_more())) return;

  const auto add_to_all = [&](uint32_t place, const OfTile& own) {
    const auto whole = pass.widen(own, images.in_whole_image(corner));
    combine_atomically(tallies.sums + place, whole.sums);
    combine_atomically(tallies.maxima + place, whole.maxima);
  };
  const auto add_to_tile = [&](uint32_t place, const OfTile& own) {
    uint32_t slot = place * 0x9e3779b1 >> 24;
#pragma unroll 1
    for (int probe = 0;; ++probe, slot = (slot + 1) % kThreads) {
      if (probe == 4) return add_to_all(place, own);
      const uint32_t found = atomicCAS(places + slot, kNoPlace, place);
      if (found == kNoPlace || found == place) break;
    }
    combine_atomically<true>(&of_tile[slot].sums, own.sums);
    combine_atomically<true>(&of_tile[slot].maxima, own.maxima);
  };
#pragma unroll 1
  while (__any_sync(kWholeWarp, pixels.has_more())) {
    uint32_t place = kNoPlace, object = kNoPlace;
    const uint32_t mask = pixels.has_more() ? pixels.take(object) : 0;
    OfTile own{};
    if (object < images.objects) {
      place = first_place + object;
      own = pass.tally(place, piece, mask, pixels.values());
    }
    if (combine_lanes<Pass::kHasImage ? 1 : 4>(place, own)) add_to_tile(place, own);
  }
  __syncthreads();
  if (places[threadIdx.x] != kNoPlace) add_to_all(places[threadIdx.x], of_tile[threadIdx.x]);
}

}  // namespace

void TallyObjects::run(CudaStream stream) const {
  with_pass([&]<class Pass>(const Pass& pass, const auto& tallies) {
    clear(tallies.sums, tallies.places * sizeof(*tallies.sums), stream);
    clear(tallies.maxima, tallies.places * sizeof(*tallies.maxima), stream);
    if (tallies.places == 0 || product(images.extents) == 0) return;
    const PieceTiles tiles(images);
    launch(tally_tiles<Pass>, {tiles.count, kThreads}, stream, images, tiles, pass, tallies);
  });
}

void FinishObjects::run(CudaStream stream) const { answer_each(*this, places, stream); }

}  // namespace gpuops::segment
