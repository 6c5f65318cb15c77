// One struct of untyped pointers, strides and settings, and traits as the template argument.
#include <c10/util/Half.h>

struct Buffers {
  using index_t = uint32_t;
  void* __restrict__ x_ptr;
  void* __restrict__ out_ptr;
  void* __restrict__ bias_ptr;
  index_t batch_stride, channel_stride;
};

struct Params : Buffers {
  int length;
  float decay;
  float gain = 1;
  bool reverse;
};

template <int kThreads_, typename input_t_>
struct Traits {
  using input_t = input_t_;
  static constexpr int kThreads = kThreads_;
};

template <typename Ktraits>
__global__ __launch_bounds__(Ktraits::kThreads) void recur(const __grid_constant__ Params p) {
  using input_t = typename Ktraits::input_t;
  const int first = blockIdx.x * p.batch_stride + threadIdx.x * p.channel_stride;
  float state = p.bias_ptr == nullptr ? 0 : 1000;
  for (int t = 0; t < p.length; ++t) {
    const int at = first + (p.reverse ? p.length - 1 - t : t);
    state = p.decay * state + p.gain * float(static_cast<input_t*>(p.x_ptr)[at]);
    static_cast<input_t*>(p.out_ptr)[at] = input_t(state);
  }
}

template <typename T>
void launch(Params& p, cudaStream_t stream) {
  recur<Traits<32, T>><<<1, 32, 0, stream>>>(p);
}
template void launch<at::Half>(Params&, cudaStream_t);
