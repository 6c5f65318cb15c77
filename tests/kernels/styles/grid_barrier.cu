// Two phases in one cooperative launch.
#include <cooperative_groups.h>

using namespace cooperative_groups;

__global__ void mirror(const int* x, int* y, int* staged, int size, int n) {
  const grid_group grid = this_grid();
  for (int i = grid.thread_rank(); i < size; i += grid.size()) staged[i] = 2 * x[i];
  grid.sync();
  for (int i = grid.thread_rank(); i < size; i += grid.size()) {
    y[i] = staged[i / n * n + n - 1 - i % n];
  }
}

cudaError_t run(void** arguments) {
  return cudaLaunchCooperativeKernel((void*)mirror, 8, 256, arguments);
}
