// A PyTorch extension, which knows nothing of JAX.
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda() && x.is_contiguous(), #x " must be dense, on a GPU")

namespace {

constexpr int kThreads = 256;

struct Band {
  double center;
  double radius;

  __device__ bool excludes(double value) const {
    return value < center - radius || value > center + radius;
  }
};

template <typename scalar_t>
__global__ void threshold_kernel(const scalar_t* __restrict__ values, bool* __restrict__ outside,
                                 Band band, int64_t count) {
  const int64_t i = blockIdx.x * int64_t{kThreads} + threadIdx.x;
  if (i < count) outside[i] = band.excludes(static_cast<double>(values[i]));
}

}  // namespace

torch::Tensor threshold(torch::Tensor values, double center, double radius) {
  CHECK_INPUT(values);
  const c10::cuda::CUDAGuard guard(values.device());
  auto outside = torch::empty_like(values, torch::kBool);
  const int64_t count = values.numel();
  if (count == 0) return outside;
  const int blocks = (count + kThreads - 1) / kThreads;
  AT_DISPATCH_FLOATING_TYPES(values.scalar_type(), "threshold", [&] {
    threshold_kernel<scalar_t><<<blocks, kThreads, 0, at::cuda::getCurrentCUDAStream()>>>(
        values.data_ptr<scalar_t>(), outside.data_ptr<bool>(), Band{center, radius}, count);
  });
  return outside;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("threshold", &threshold, "Which values lie outside center ± radius?");
}
