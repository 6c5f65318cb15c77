// Enums, vector loads and the standard library, with headers that PyTorch's would bring.
#include <ATen/cuda/CUDAContext.h>
#include <torch/library.h>

namespace serving::detail {
namespace {

enum class Shape : uint8_t { kRamp, kBounded };
enum Sign { KEEP, FLIP };

template <Shape kShape>
__device__ __forceinline__ float shaped(float x, float top) {
  static_assert(std::is_same_v<decltype(x), float>);
  if constexpr (kShape == Shape::kRamp) top = std::numeric_limits<float>::infinity();
  return std::min(std::max(x, 0.0f), std::fmin(top, INFINITY));
}

template <Shape kShape>
__global__ void activate(const float4* x, float4* y, Sign sign, float top, int64_t count) {
  const int64_t i = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (i >= count) return;
  const auto of = [=](float own) { return shaped<kShape>(sign == FLIP ? -own : own, top); };
  y[i] = make_float4(of(x[i].x), of(x[i].y), of(x[i].z), of(x[i].w));
}

}  // namespace

template <class T>
void activate(at::Tensor& x) {
  TORCH_CHECK(x.is_cuda(), "x isn't on a GPU");
}

}  // namespace serving::detail

TORCH_LIBRARY(serving, m) { m.def("activate", &serving::detail::activate<float>); }
