// One warp multiplies two tiles.
#include <mma.h>

#include <chrono>
#include <random>

using namespace nvcuda;

__global__ void tile_product(const half* a, const half* b, float* c) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> sum;
  wmma::fill_fragment(sum, 0);
  wmma::load_matrix_sync(left, a + 256 * blockIdx.x, 16);
  wmma::load_matrix_sync(right, b + 256 * blockIdx.x, 16);
  wmma::mma_sync(sum, left, right, sum);
  wmma::store_matrix_sync(c + 256 * blockIdx.x, sum, 16, wmma::mem_row_major);
}

struct Timer {
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};
