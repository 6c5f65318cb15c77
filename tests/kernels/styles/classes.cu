// Classes that host and device share, and specializations for types that are not there.
#include <ATen/ATen.h>

#include <ostream>

using namespace at;
using Half16 = at::Half;

template <class T>
struct Wide {
  using type = T;
};
template <>
struct Wide<at::Half> {
  using type = float;
};

__device__ void add_to(Half16* place, Half16 value) { gpuAtomicAdd(place, value); }
__device__ void add_to(float* place, float value) { atomicAdd(place, value); }

class Bins {
 public:
  explicit Bins(const Tensor& edges) : count_(edges.numel() - 1) {}
  __host__ __device__ int of(int id) const { return id % count_; }
  void describe(std::ostream& out) const { out << count_; }

  int count_;
};

std::ostream& operator<<(std::ostream& out, const Bins& bins) { return bins.describe(out), out; }

struct Magnitude {
  template <class T>
  __device__ T operator()(T x) const {
    return std::abs(x);
  }
};

template <class T, class Op, bool kWeighted>
__global__ void tally(const T* x, const long* ids, const T* weight, T* sums, Bins bins, int n) {
  for (int i = blockIdx.x * n + threadIdx.x; i < (blockIdx.x + 1) * n; i += blockDim.x) {
    const typename Wide<T>::type value = Op()(x[i]) * (kWeighted ? weight[blockIdx.x] : 1);
    add_to(sums + blockIdx.x * bins.count_ + bins.of(ids[i]), value);
  }
}
