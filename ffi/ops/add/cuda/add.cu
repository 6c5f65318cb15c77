#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "ops/add/add.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/pack.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  T elements[kCount];
};

// Each thread adds kCount elements with one access to each array.
template <class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    add(const T* __restrict__ a, const T* __restrict__ b, T* __restrict__ sum, int64_t size) {
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kCount;
  if (first + kCount > size) {
    for (int64_t i = first; i < size; ++i) sum[i] = a[i] + b[i];
    return;
  }
  auto left = *reinterpret_cast<const Vector<T, kCount>*>(a + first);
  const auto right = *reinterpret_cast<const Vector<T, kCount>*>(b + first);
#pragma unroll
  for (int i = 0; i < kCount; ++i) left.elements[i] += right.elements[i];
  *reinterpret_cast<Vector<T, kCount>*>(sum + first) = left;
}

template <class T>
void launch_add(const Add& op, CudaStream stream) {
  const bool aligned = is_aligned(op.a, kPackBytes) && is_aligned(op.b, kPackBytes) &&
                       is_aligned(op.sum, kPackBytes);
  const int64_t per_block = kThreads * (aligned ? kLanes<T> : 1);
  launch(aligned ? add<T, kLanes<T>> : add<T, 1>, {ceil_div(op.size, per_block), kThreads}, stream,
         static_cast<const T*>(op.a), static_cast<const T*>(op.b), static_cast<T*>(op.sum),
         op.size);
}

}  // namespace
}  // namespace cuda

void Add::run(CudaStream stream) const {
  if (type == kFloat16) return cuda::launch_add<__half>(*this, stream);
  if (type == kBFloat16) return cuda::launch_add<__nv_bfloat16>(*this, stream);
  if (type == kFloat32) return cuda::launch_add<float>(*this, stream);
  if (type == kFloat64) return cuda::launch_add<double>(*this, stream);
  with_width(type, [&]<class Bits>(Bits) { cuda::launch_add<Bits>(*this, stream); });
}

}  // namespace gpuops
