// A thread tallies a piece, one object at a time. Neighbouring lanes combine what they have of one
// object, and then the block does, so that device memory sees an object once for each tile.
#include <algorithm>

#include "numeric/divisor.h"
#include "ops/segment/cuda/atomics.cuh"
#include "ops/segment/objects.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops::segment {
namespace {

using namespace cuda;

constexpr uint32_t kNoPlace = UINT32_MAX;

// A block's tile is a box of pieces, along the stack and then the image's axes.
struct PieceTiles {
  static constexpr int kSides = 1 + kMostAxes;

  // How many bits of a thread's index each side takes.
  int bits[kSides] = {};
  Divisor tiles[kSides];
  int64_t count = 1;

  explicit PieceTiles(const LabelledImages& images) {
    int64_t pieces[kSides] = {images.count};
    std::ranges::copy(images.extents, pieces + 1);
    pieces[1 + images.axis] = ceil_div<int64_t>(pieces[1 + images.axis], kPiecePixels);
    int left = bit_width(kThreads - 1);
    // A tile that is about square cuts the fewest objects.
    for (const int widest : {6, left}) {
      for (int side = kSides - 1; side >= 0; --side) {
        const int more = std::min({bit_width(pieces[side] - 1), widest, bits[side] + left});
        left -= more - bits[side], bits[side] = more;
      }
    }
    bits[0] += left;
    for (int side = 0; side < kSides; ++side) {
      tiles[side] = Divisor(ceil_div(pieces[side], int64_t{1} << bits[side]));
      count *= tiles[side].value();
    }
  }

  __device__ void locate(int64_t (&indices)[kSides]) const {
    int64_t tile = blockIdx.x;
    uint32_t thread = threadIdx.x;
#pragma unroll
    for (int side = kSides - 1; side >= 0; --side) {
      indices[side] = (tiles[side].peel(tile) << bits[side]) + (thread & low_bits(bits[side]));
      thread >>= bits[side];
    }
  }
};

template <class Total>
__device__ Total from_later_lane(Total total, int distance) {
#pragma unroll
  for (auto& cell : total.cells) cell = __shfl_down_sync(kWholeWarp, cell, distance);
  return total;
}

// Among neighbouring lanes with one place, the first gets their tally, and returns true.
template <class Tally>
__device__ bool combine_lanes(uint32_t place, Tally& own) {
  const uint32_t previous = __shfl_up_sync(kWholeWarp, place, 1);
  const bool is_first = lane_index() == 0 || previous != place;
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
  using Tally = Pass::Tally;
  int64_t indices[PieceTiles::kSides];
  tiles.locate(indices);
  int64_t corner[kMostAxes];
  int64_t offset = indices[0];
  int64_t length = indices[0] < images.count ? kPiecePixels : 0;
#pragma unroll
  for (int i = 0; i < kMostAxes; ++i) {
    corner[i] = indices[1 + i] * (i == images.axis ? kPiecePixels : 1);
    offset = offset * images.extents[i] + corner[i];
    const int64_t room = images.extents[i] - corner[i];
    if (room <= 0 || i == images.axis) length = std::min(length, std::max<int64_t>(room, 0));
  }
  uint32_t objects[kPiecePixels];
  uint32_t left = images.read(offset, length, objects);
  typename Pass::Word values[kPiecePixels];
  if constexpr (Pass::kHasImage) images.read_values(offset, left, values);

  // A hash table, with a slot for each thread.
  __shared__ uint32_t places[kThreads];
  __shared__ Tally of_tile[kThreads];
  places[threadIdx.x] = kNoPlace;
  of_tile[threadIdx.x] = {};
  if (!__syncthreads_or(left != 0)) return;

  const auto add_to_all = [&](uint32_t place, const Tally& own) {
    combine_atomically(tallies.sums + place, own.sums);
    combine_atomically(tallies.maxima + place, own.maxima);
  };
  const auto add_to_tile = [&](uint32_t place, const Tally& own) {
#pragma unroll 1
    for (uint32_t probe = 0; probe < 3; ++probe) {
      const uint32_t slot = ((place * 0x9e3779b1 >> 24) + probe) % kThreads;
      const uint32_t found = atomicCAS(places + slot, kNoPlace, place);
      if (found != kNoPlace && found != place) continue;
      combine_atomically<true>(&of_tile[slot].sums, own.sums);
      return combine_atomically<true>(&of_tile[slot].maxima, own.maxima);
    }
    add_to_all(place, own);
  };
  pass.decode(values);
  const Piece piece = images.piece_at(corner);
  const auto first_place = static_cast<uint32_t>(indices[0] * images.objects);
#pragma unroll 1
  while (__any_sync(kWholeWarp, left != 0)) {
    uint32_t place = kNoPlace;
    Tally own{};
    if (uint32_t object = 0; left != 0) {
      const uint32_t mask = take_object(objects, left, object);
      place = first_place + object;
      own = pass.tally(place, piece, mask, values);
    }
    if (combine_lanes(place, own)) add_to_tile(place, own);
  }
  __syncthreads();
  if (places[threadIdx.x] != kNoPlace) add_to_all(places[threadIdx.x], of_tile[threadIdx.x]);
}

}  // namespace

void TallyObjects::run(CudaStream stream) const {
  // Lanes are to read neighbouring pixels, so pieces lie across the rows if there are enough.
  LabelledImages own = images;
  const int64_t* extents = own.extents;
  own.axis = extents[1] >= kPiecePixels   ? 1
             : extents[0] >= kPiecePixels ? 0
                                          : std::max_element(extents, extents + kMostAxes) - extents;
  with_pass([&]<class Pass>(const Pass& pass, const auto& tallies) {
    clear(tallies.sums, tallies.places * sizeof(*tallies.sums), stream);
    clear(tallies.maxima, tallies.places * sizeof(*tallies.maxima), stream);
    if (tallies.places == 0 || product(own.extents) == 0) return;
    const PieceTiles tiles(own);
    launch(tally_tiles<Pass>, {tiles.count, kThreads}, stream, own, tiles, pass, tallies);
  });
}

void FinishObjects::run(CudaStream stream) const { answer_each(*this, places, stream); }

}  // namespace gpuops::segment
