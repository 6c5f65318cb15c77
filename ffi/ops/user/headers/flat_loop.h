// On a GPU, an elementwise kernel takes aligned packs of the flat loop shape, whatever its rows.
#pragma once

#include <cstdint>

#include "ops/user/headers/loop.h"
#include "slices/tiles.h"

namespace gpuops::user {

static_assert(kBlockThreads == kTileThreads);

template <int kBuffers>
struct FlatPack : Pack<kBuffers> {
  int64_t index;
  Period::Ends row_ends;
  Period::Ends plane_ends;
};

// `kept` has the dimensions before the last two.
struct FlatLoop : Loop {
  Dimension column;
  Dimension row;
  Period rows;
  Period planes;
  LaneSteps steps[kMostBuffers];
  // LaneSteps hold within each run of so many elements.
  Divisor regular;
  int64_t size;
  FlatTiles flat_tiles;

  template <int kBuffers>
  GPUOPS_HOST_DEVICE FlatPack<kBuffers> pack_at(int64_t index, int count) const {
    FlatPack<kBuffers> pack{{count}, index, {}, {}};
    const int64_t in_row = column.steps.peel(index);
    const int64_t in_plane = row.steps.peel(index);
    for (int i = 0; i < kBuffers; ++i) {
      pack.offsets[i] = in_row * column.strides[i] + in_plane * row.strides[i];
    }
    kept.advance(index, pack);
    pack.lanes = count;
    pack.row_ends = rows.with_left(column.extent - in_row);
    pack.plane_ends = planes.with_left((row.extent - in_plane) * column.extent - in_row);
    return pack;
  }
};

}  // namespace gpuops::user
