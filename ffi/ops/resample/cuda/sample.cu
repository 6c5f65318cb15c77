#include <algorithm>
#include <type_traits>

#include "ops/resample/cuda/squares.cuh"
#include "ops/resample/cuda/textures.h"
#include "ops/resample/sample.h"
#include "runtime/cuda/answer_each.cuh"
#include "slices/cuda/pack.cuh"

namespace gpuops {
namespace cuda {
namespace {

// The points that the quick path leaves, with a bit for each.
struct Leftovers {
  uint32_t near = 0;
  uint32_t far = 0;

  template <class Real>
  __device__ void add(const Sampler<Real>& sampler, const Point<Real>& point, int i) {
    const bool is_far = sampler.sees_only_fill(point);
    near |= !is_far << i;
    far |= is_far << i;
  }

  // `first` and `step` give the points' indices.
  template <class Real>
  __device__ void sample(const Sample& op, const Sampler<Real>& sampler, int64_t first, int step) {
#pragma unroll 1
    for (int64_t index = first; far != 0; far >>= 1, index += step) {
      if (far & 1) op.write_fill(sampler, index);
    }
    if (near != 0) sample_near(op, sampler, near, first, step);
  }

 private:
  // The loop is out of line too, or the quick path would spill what it needs.
  template <class Real>
  __device__ __noinline__ static void sample_near(const Sample& op, const Sampler<Real>& sampler,
                                                  uint32_t near, int64_t index, int step) {
#pragma unroll 1
    for (; near != 0; near >>= 1, index += step) {
      if (near & 1) op.sample_anywhere(sampler, index);
    }
  }
};

// Samples the first points, with all of a slab's loads in flight at once. Returns a bit for each
// whose sum is not finite.
template <class Real, int kRank, int kOrder, int kBatch>
__device__ uint32_t sample_patches(const Sample& op, const Sampler<Real>& sampler,
                                   const ThreadPoints<Real>& points,
                                   const Patch<Real, kRank, kOrder> (&patches)[kBatch]) {
  using Own = Patch<Real, kRank, kOrder>;
  uint32_t not_finite = 0;
  int64_t images[kBatch] = {};
  if (!op.points.images.indexer.is_constant()) points.offsets(op.points.images, images);
  const auto load = [&]<class Bits>(int slab, Bits(&bits)[kBatch][Own::kSlab]) {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      patches[i].for_each_pixel(sampler, op.points.images.elements<Bits>() + images[i], slab,
                                [&](int tap, const Bits* pixel) { bits[i][tap] = __ldg(pixel); });
    }
  };

  if constexpr (kOrder == 0) {
    with_pixel_format<Real>(op.result_type, [&]<class Bits>(Format<Bits>) {
      Bits bits[kBatch][1];
      load(0, bits);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) static_cast<Bits*>(op.result)[points.index(i)] = bits[i][0];
    });
  } else {
    Real sums[kBatch] = {};
#pragma unroll 1
    for (int slab = 0; slab < Own::kSlabs; ++slab) {
      Real values[kBatch][Own::kSlab];
      with_pixel_format<Real>(op.points.images.type, [&]<class Bits>(Format<Bits> format) {
        Bits bits[kBatch][Own::kSlab];
        load(slab, bits);
        const auto convert = [&] {
#pragma unroll
          for (int i = 0; i < kBatch * Own::kSlab; ++i) {
            values[i / Own::kSlab][i % Own::kSlab] =
                pixel_value<Real>(format, bits[i / Own::kSlab][i % Own::kSlab]);
          }
        };
        // Each copy has the branch taken out of its loop.
        format.is_float() ? convert() : convert();
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
#pragma unroll
        for (int tap = 0; tap < Own::kSlab; ++tap) {
          sums[i] += patches[i].weight(sampler, slab, tap) * values[i][tap];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) not_finite |= !isfinite(sums[i]) << i;
    if (op.result_type.is_float() && op.result_type.bytes == sizeof(Real)) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) static_cast<Real*>(op.result)[points.index(i)] = sums[i];
    } else {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) op.write(points.index(i), sums[i]);
    }
  }
  return not_finite;
}

template <int kRank, int kOrder, class Real>
__device__ Leftovers sample_points(const Sample& op, const Sampler<Real>& sampler,
                                   ThreadPoints<Real>& points) {
  using Own = Patch<Real, kRank, kOrder>;
  constexpr int kAll = ThreadPoints<Real>::kMost;
  // There are registers for all of a thread's patches only if they are small.
  if constexpr (kOrder < 3 && kRank < 3 && sizeof(Real) == 4) {
    bool are_interior = points.exists(kAll - 1);
#pragma unroll
    for (const Point<Real>& point : points.coordinates)
      are_interior &= Own::is_interior(sampler, point);
    if (are_interior) {
      Own patches[kAll];
#pragma unroll
      for (int i = 0; i < kAll; ++i) patches[i].place_interior(sampler, points.coordinates[i]);
      return {sample_patches(op, sampler, points, patches)};
    }
  }
  Leftovers leftovers;
  if (points.exists(kAll - 1) && sampler.sees_only_fill(points.coordinates[0])) {
#pragma unroll
    for (int i = 0; i < kAll; ++i) leftovers.add(sampler, points.coordinates[i], i);
    if (leftovers.near == 0) return leftovers;
    leftovers = {};
  }
#pragma unroll 1
  for (int i = 0; points.exists(0); ++i, points.drop_first()) {
    Own patch[1];
    if (patch[0].place(sampler, points.coordinates[0])) {
      leftovers.near |= sample_patches(op, sampler, points, patch) << i;
    } else {
      leftovers.add(sampler, points.coordinates[0], i);
    }
  }
  return leftovers;
}

// The most that leave the quick path enough registers.
template <class Real>
constexpr int resident_blocks_for(int order) {
  return sizeof(Real) == 8 ? 3 : order == 3 ? 4 : 5;
}

// One kernel serves all ranks, since each would have its own copy of the slow path.
template <class Real, int... kOrders>
__global__ void __launch_bounds__(Squares::kThreads,
                                  resident_blocks_for<Real>(std::max({kOrders...})))
    sample(const __grid_constant__ Sample op, const __grid_constant__ Sampler<Real> sampler,
           Squares squares) {
  ThreadPoints<Real> points(op.points, squares);
  const int64_t first = points.index(0);
  const int step = points.index(1) - first;
  Leftovers leftovers;
  with_constant<2, 3, 1>(sampler.rank, [&](auto rank) {
    with_constant<kOrders...>(sampler.order, [&](auto order) {
      leftovers = sample_points<decltype(rank)::value, decltype(order)::value>(op, sampler, points);
    });
  });
  leftovers.sample(op, sampler, first, step);
}

// Images lie one above the other in each texture, so that a stack needs few.
struct TextureTable {
  static constexpr int64_t kCapacity = 512;
  // In a taller one, a float32 row number would have too few bits left for the weight.
  static constexpr int64_t kPreferredRows = 8192;

  Divisor image_size;
  Divisor images_per_texture;
  Textures::Object textures[kCapacity];

  __device__ float filter(const Points& points, int64_t index, float y, float x) const {
    const int64_t image = image_size.quotient(points.image_offset(index));
    const auto top = static_cast<int>(images_per_texture.remainder(image)) * points.how.sides[0];
    return tex2D<float>(textures[images_per_texture.quotient(image)], x + 0.5f, y + (top + 0.5f));
  }
};

// A texture knows none of the modes, so the edges take the exact path.
template <class Real>
__global__ void __launch_bounds__(Squares::kThreads, resident_blocks_for<Real>(1))
    sample_textures(const __grid_constant__ Sample op,
                    const __grid_constant__ Sampler<Real> sampler, Squares squares,
                    const __grid_constant__ TextureTable table) {
  const ThreadPoints<Real> points(op.points, squares);
  Leftovers leftovers;
  float values[points.kMost];
#pragma unroll
  for (int i = 0; i < points.kMost && points.exists(i); ++i) {
    const Point<Real>& point = points.coordinates[i];
    if (sampler.axes[0].is_interior(point[0]) && sampler.axes[1].is_interior(point[1])) {
      values[i] = table.filter(op.points, points.index(i), point[0], point[1]);
    } else {
      leftovers.add(sampler, point, i);
    }
  }
#pragma unroll
  for (int i = 0; i < points.kMost && points.exists(i); ++i) {
    if (((leftovers.near | leftovers.far) >> i & 1) == 0) {
      static_cast<float*>(op.result)[points.index(i)] = values[i];
    }
  }
  leftovers.sample(op, sampler, points.index(0), points.index(1) - points.index(0));
}

TextureTable bind_textures(const SampleTexture& op, Textures& textures, CudaStream stream) {
  constexpr int64_t kAlignment = SampleTexture::kAlignment;
  constexpr int64_t kPitchAlignment = 32;
  const int64_t height = op.sample.points.how.sides[0];
  const int64_t width = op.sample.points.how.sides[1];
  const int64_t rows = op.pixel_count / width;
  const int64_t per_texture = std::max({TextureTable::kPreferredRows / height, int64_t{1},
                                        ceil_div(rows / height, TextureTable::kCapacity)});
  const int64_t texture_rows = per_texture * height;
  require(texture_rows <= SampleTexture::kTallest,
          "the stack has too many rows for textures; leave hardware_filter off");

  const char* pixels = op.sample.points.images.elements<char>();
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
  const cuda::Squares squares(points);
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    if (!sampler.part.is_whole()) {
      return cuda::answer_each(SamplePart<Real>{*this, sampler}, points.count, stream);
    }
    cuda::launch(sampler.order == 3 ? cuda::sample<Real, 3> : cuda::sample<Real, 1, 0>,
                 {squares.count, squares.kThreads}, stream, *this, sampler, squares);
  });
}

void SampleTexture::run(CudaStream stream) const {
  if (sample.points.count == 0) return;
  cuda::Textures textures(stream);
  const cuda::TextureTable table = cuda::bind_textures(*this, textures, stream);
  const cuda::Squares squares(sample.points);
  sample.with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    cuda::launch(cuda::sample_textures<Real>, {squares.count, squares.kThreads}, stream, sample,
                 sampler, squares, table);
  });
  textures.retire();
}

}  // namespace gpuops
