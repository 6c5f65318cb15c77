// A block makes a square of the result, so that a smooth warp reads a compact patch of the image.
#include <algorithm>
#include <type_traits>

#include "ops/resample/cuda/textures.h"
#include "ops/resample/sample.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/pack.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kSide = 32;
constexpr int kRowsPerThread = 4;
constexpr int kBlock = kSide * kSide / kRowsPerThread;
// A warp covers two rows of this many, which touches fewer of the image's rows than one long row.
constexpr int kWarpColumns = 16;

// The result as a matrix. One with short or few rows is taken as a flat list instead.
struct Squares {
  int64_t pitch;
  Divisor across;
  int64_t count;

  explicit Squares(const Sample& op)
      : pitch(op.row_length >= 4 * kSide && op.size >= kSide * op.row_length ? op.row_length
                                                                             : kSide),
        across(ceil_div<int64_t>(pitch, kSide)),
        count(across.value() * ceil_div(op.size, pitch * kSide)) {}
};

// Images lie one above the other in each texture, so that a stack needs few.
struct TextureTable {
  static constexpr int64_t kCapacity = 512;
  // In a taller one, a float32 row number would have too few bits left for the weight.
  static constexpr int64_t kPreferredRows = 8192;

  Divisor image_size;
  Divisor images_per_texture;
  Textures::Object textures[kCapacity];

  __device__ float filter(const Sample& op, int64_t index, float y, float x) const {
    const int64_t image = image_size.quotient(op.images.indexer.offset(index));
    const auto top = static_cast<int>(images_per_texture.remainder(image)) * op.height;
    return tex2D<float>(textures[images_per_texture.quotient(image)], x + 0.5f, y + (top + 0.5f));
  }
};

struct NoTextures {};

template <class Bits, class Real, class Table>
__global__ void __launch_bounds__(kBlock)
    sample(const __grid_constant__ Sample op, Sampler<Bits, Real> sampler, Squares squares,
           const __grid_constant__ Table table) {
  constexpr int kWarpsAcross = kSide / kWarpColumns;
  const int warp = threadIdx.x / kWarp;
  const int64_t column = squares.across.remainder(blockIdx.x) * kSide +
                         warp % kWarpsAcross * kWarpColumns + lane_index() % kWarpColumns;
  const int64_t row = squares.across.quotient(blockIdx.x) * kSide +
                      warp / kWarpsAcross * (kWarp / kWarpColumns) + lane_index() / kWarpColumns;
  if (column >= squares.pitch) return;
  const int64_t first = row * squares.pitch + column;
  const int64_t step = kSide / kRowsPerThread * squares.pitch;

  const auto index_of = [&](int i) { return first + i * step; };
  Real ys[kRowsPerThread];
  Real xs[kRowsPerThread];
  const bool plain = op.ys.indexer.is_identity() && op.xs.indexer.is_identity();
#pragma unroll
  for (int i = 0; i < kRowsPerThread; ++i) {
    const int64_t index = std::min(index_of(i), op.size - 1);
    ys[i] = __ldg(op.ys.elements<Real>() + (plain ? index : op.ys.indexer.offset(index)));
    xs[i] = __ldg(op.xs.elements<Real>() + (plain ? index : op.xs.indexer.offset(index)));
  }

  // All the interior points' loads are in flight before the first is used.
  constexpr bool kFilters = std::is_same_v<Table, TextureTable>;
  std::conditional_t<kFilters, float, typename Sampler<Bits, Real>::Patch> loaded[kRowsPerThread] =
      {};
  uint32_t at_edge = 0;
#pragma unroll
  for (int i = 0; i < kRowsPerThread && index_of(i) < op.size; ++i) {
    if (!sampler.is_interior(ys[i], xs[i])) {
      at_edge |= 1 << i;
    } else if constexpr (kFilters) {
      loaded[i] = table.filter(op, index_of(i), ys[i], xs[i]);
    } else {
      loaded[i] = sampler.patch(op.image_of<Bits>(index_of(i)), ys[i], xs[i]);
    }
  }
  Bits* result = static_cast<Bits*>(op.result);
#pragma unroll
  for (int i = 0; i < kRowsPerThread && index_of(i) < op.size; ++i) {
    if (at_edge >> i & 1) continue;
    if constexpr (kFilters) {
      result[index_of(i)] = std::bit_cast<Bits>(loaded[i]);
    } else {
      result[index_of(i)] = sampler.blend(loaded[i]);
    }
  }
  // A texture knows none of the modes, so the edges always take the exact path.
#pragma unroll
  for (int i = 0; i < kRowsPerThread && at_edge != 0; ++i) {
    if (!(at_edge >> i & 1)) continue;
    const int64_t index = index_of(i);
    result[index] =
        sampler.sample_anywhere(op.image_of<Bits>(index), ys[i], xs[i], op.fill.at<Bits>(index));
  }
}

template <class Bits, class Real, class Table>
void launch_sample(const Sample& op, Sampler<Bits, Real> sampler, const Table& table,
                   CudaStream stream) {
  const Squares squares(op);
  launch(sample<Bits, Real, Table>, {squares.count, kBlock}, stream, op, sampler, squares, table);
}

TextureTable bind_textures(const SampleTexture& op, Textures& textures, CudaStream stream) {
  constexpr int64_t kAlignment = SampleTexture::kAlignment;
  constexpr int64_t kPitchAlignment = 32;
  const int64_t height = op.sample.height;
  const int64_t width = op.sample.width;
  const int64_t rows = op.pixel_count / width;
  const int64_t per_texture = std::max({TextureTable::kPreferredRows / height, int64_t{1},
                                        ceil_div(rows / height, TextureTable::kCapacity)});
  const int64_t texture_rows = per_texture * height;
  require(texture_rows <= SampleTexture::kTallest,
          "the stack has too many rows for textures; leave hardware_filter off");

  const char* pixels = op.sample.images.elements<char>();
  int64_t pitch = width * sizeof(float);
  if (!is_aligned(pixels, kAlignment) || pitch % kPitchAlignment != 0 ||
      (rows > texture_rows && texture_rows * pitch % kAlignment != 0)) {
    struct alignas(kAlignment) Line {};
    const int64_t padded = round_up(pitch, kAlignment);
    Line* copy = Workspace(op.workspace).take<Line>(rows * padded / kAlignment);
    check(cudaMemcpy2DAsync(copy, padded, pixels, pitch, pitch, rows, cudaMemcpyDeviceToDevice,
                            stream));
    pixels = reinterpret_cast<const char*>(copy);
    pitch = padded;
  }
  TextureTable table{Divisor(height * width), Divisor(per_texture), {}};
  for (int64_t top = 0; top < rows; top += texture_rows) {
    table.textures[top / texture_rows] =
        textures.create(pixels + top * pitch, std::min(texture_rows, rows - top), width, pitch);
  }
  return table;
}

}  // namespace
}  // namespace cuda

void Sample::run(CudaStream stream) const {
  with_sampler(
      [&](auto sampler) { cuda::launch_sample(*this, sampler, cuda::NoTextures{}, stream); });
}

void SampleTexture::run(CudaStream stream) const {
  if (sample.size == 0) return;
  cuda::Textures textures(stream);
  const cuda::TextureTable table = cuda::bind_textures(*this, textures, stream);
  sample.with_sampler([&]<class Bits, class Real>(Sampler<Bits, Real> sampler) {
    if constexpr (sizeof(Bits) == sizeof(float))
      cuda::launch_sample(sample, sampler, table, stream);
  });
  textures.retire();
}

}  // namespace gpuops
