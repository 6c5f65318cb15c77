// A team sorts its slice in shared memory. The look-ups that follow are a thread's work, so the
// block's first threads do them for all its slices side by side.
#include "collective/cuda/merge_sort.cuh"
#include "ops/order/cuda/regimes.h"
#include "ops/order/sorted_clip.h"
#include "runtime/cuda/device.h"
#include "slices/cuda/teams.cuh"

namespace gpuops::cuda {
namespace {

// Odd, so that neighbouring runs start in different banks. Rounded up, it spares a length that is a
// power of two another merge.
template <class Key>
constexpr int kRun = 128 / sizeof(Key) + 1;

struct alignas(16) Header {
  int length;
  int64_t ranks;
  WeightUnit unit;
};

// Shared memory has each slice's header, then its scratch, and then its keys.
struct Layout {
  Teams teams;
  int scratch;  // In 64-bit words.
  int pitch;    // In keys.
};

template <class Key>
class Block : public TeamBlock {
 public:
  __device__ Block(const Slices& slices, const Layout& layout)
      : TeamBlock(slices, layout.teams, blockIdx.x), slices_(slices), layout_(layout) {}

  __device__ Header& header(int team) const { return dynamic_shared<Header>()[team]; }

  __device__ SortedSlice<Key> sorted(int team) const {
    return {slices_, first + team, keys(team), header(team).length, scratch(team)};
  }

  __device__ void sort() const {
    if (threadIdx.x < count) header(threadIdx.x).length = 0;
    __syncthreads();
    Key* all = member.team < count ? keys(member.team) : nullptr;
    if (all != nullptr) {
      Key* room = all + member.rank * kRun<Key>;
      Key run[kRun<Key>];
      const Slice slice(slices_, first + member.team);
      const int included = layout_.teams.read(
          slice, member.rank, layout_.teams.fetch(slice, member.rank, room, 1), run);
      if (slices_.where.exists) {
        atomicAdd(&header(member.team).length, included);
      } else if (member.rank == 0) {
        header(member.team).length = static_cast<int>(slices_.length);
      }
      sort_registers<kRun<Key>>(run);
#pragma unroll
      for (int i = 0; i < kRun<Key>; ++i) room[i] = run[i];
    }
    merge_runs<kRun<Key>>(all, member.rank, size());
  }

  // Returns them to the thread whose index is the team's.
  template <bool kSumsNarrowly>
  __device__ RunSums add_up_runs(const ClipParameters& parameters) const {
    const auto of = [&](int team) { return reinterpret_cast<Sums*>(scratch(team)); };
    const auto middle_of = [&](int team) {
      return static_cast<int>(sorted(team).census().numbers) / 2 / kRun<Key>;
    };
    step([&](const SortedSlice<Key>& slice) {
      const int middle = middle_of(member.team);
      const SortedClip<kSumsNarrowly, Key> clip(parameters, slice);
      of(member.team)[member.rank + (member.rank >= middle)] =
          clip.sums(member.rank * kRun<Key>, min((member.rank + 1) * kRun<Key>, slice.length()),
                    clip.value(middle * kRun<Key>));
    });
    // Running sums, outward from the middle.
    const int middle = member.team < count ? middle_of(member.team) : 0;
    const int boundary = member.rank + (member.rank >= middle);
#pragma unroll 1
    for (int distance = 1; distance < size(); distance *= 2) {
      const bool adds = member.team < count && distance < abs(boundary - middle);
      const Sums nearer =
          adds ? of(member.team)[boundary < middle ? boundary + distance : boundary - distance]
               : Sums{};
      __syncthreads();
      if (adds) of(member.team)[boundary] = of(member.team)[boundary] + nearer;
      __syncthreads();
    }
    if (threadIdx.x >= count) return {};
    of(threadIdx.x)[middle_of(threadIdx.x)] = {};
    return {of(threadIdx.x), kRun<Key>, middle_of(threadIdx.x)};
  }

  // What SortedSlice does alone for a short slice.
  __device__ void add_up_weights() const {
    const auto tallies = [&](int team) { return reinterpret_cast<WeightTally*>(scratch(team)); };
    const auto each_rank = [&](auto body) {
      for (int i = 0; i < kRun<Key>; ++i) body(member.rank * kRun<Key> + i);
    };
    step([&](const SortedSlice<Key>& slice) {
      WeightTally tally;
      slice.for_each_weight(member.rank, size(), [&](Key, Weight weight) { tally.add(weight); });
      tallies(member.team)[member.rank] = tally;
    });
    if (threadIdx.x < count) {
      WeightTally all;
      for (int rank = 0; rank < size(); ++rank) all.add(tallies(threadIdx.x)[rank]);
      header(threadIdx.x).unit = all.bound.unit(slices_.length);
      header(threadIdx.x).ranks = !all.is_invalid;
    }
    __syncthreads();
    step([&](const SortedSlice<Key>& slice) {
      each_rank([&](int rank) { slice.total(rank) = 0; });
    });
    step([&](const SortedSlice<Key>& slice) {
      slice.for_each_weight(member.rank, size(), [&](Key key, Weight weight) {
        atomicAdd(reinterpret_cast<unsigned long long*>(&slice.total_of(key)),
                  header(member.team).unit.count(weight));
      });
    });
    // Each run's last total first, and then the others from the run before.
    step([&](const SortedSlice<Key>& slice) {
      uint64_t sum = 0;
      each_rank([&](int rank) { slice.total(rank) = sum += slice.total(rank); });
    });
    if (threadIdx.x < count) {
      uint64_t sum = 0;
      for (int rank = 1; rank <= size(); ++rank)
        scratch(threadIdx.x)[rank * kRun<Key> - 1] = sum +=
            scratch(threadIdx.x)[rank * kRun<Key> - 1];
      header(threadIdx.x).ranks *= sum;
    }
    __syncthreads();
    step([&](const SortedSlice<Key>& slice) {
      const int start = member.rank * kRun<Key>;
      for (int i = 0; start > 0 && i < kRun<Key> - 1; ++i)
        slice.total(start + i) += slice.total(start - 1);
    });
  }

 private:
  __device__ int size() const { return layout_.teams.size(); }

  __device__ uint64_t* scratch(int team) const {
    return reinterpret_cast<uint64_t*>(&header(layout_.teams.count())) + team * layout_.scratch;
  }
  __device__ Key* keys(int team) const {
    return reinterpret_cast<Key*>(scratch(layout_.teams.count())) + team * layout_.pitch;
  }

  template <class Body>
  __device__ void step(Body body) const {
    if (member.team < count) body(sorted(member.team));
    __syncthreads();
  }

  const Slices& slices_;
  const Layout& layout_;
};

template <class Key, class Parameters, bool kSumsNarrowly>
__global__ void __launch_bounds__(kLargestBlock)
    solve(const __grid_constant__ Statistic<Parameters> op, const __grid_constant__ Layout layout) {
  const Parameters& parameters = op.parameters;
  const Block<Key> block(op.slices, layout);
  block.sort();
  if constexpr (Parameters::kMayClip) {
    const RunSums runs =
        parameters.clips ? block.template add_up_runs<kSumsNarrowly>(parameters) : RunSums{};
    if (threadIdx.x >= block.count) return;
    const SortedSlice<Key> sorted = block.sorted(threadIdx.x);
    SortedClip<kSumsNarrowly, Key>(parameters, sorted).solve(runs);
  } else {
    if (parameters.has_weights) block.add_up_weights();
    const int threads = blockDim.x / layout.teams.count();
    const Member own = layout.teams.by_rank(threadIdx.x);
    if (own.team >= block.count || own.rank >= min(int64_t{threads}, parameters.q.count())) return;
    const SortedSlice<Key> sorted = block.sorted(own.team);
    Census census = sorted.census();
    if (parameters.has_weights) census.ranks = block.header(own.team).ranks;
#pragma unroll 1
    for (int64_t i = own.rank; i < parameters.q.count(); i += threads)
      sorted.answer(parameters, i, census);
  }
}

}  // namespace

template <class Parameters>
bool solve_merged(const Statistic<Parameters>& op, CudaStream stream) {
  return with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    const auto size = static_cast<int>(ceil_div<int64_t>(op.slices.length, kRun<Key>));
    const int keys = size * kRun<Key>;
    const int scratch = op.slices.is_weighted() ? keys : Parameters::kMayClip ? 2 * size + 3 : 0;
    const int pitch = (keys + 1) | 1;
    const size_t bytes = sizeof(Header) + scratch * sizeof(uint64_t) + pitch * sizeof(Key);
    constexpr bool kMayBeNarrow = Parameters::kMayClip && sizeof(Key) == 4;
    const auto kernel =
        op.avoids_float64 ? solve<Key, Parameters, kMayBeNarrow> : solve<Key, Parameters, false>;
    const auto fitting = static_cast<int>(allow_most_shared_memory(kernel) / bytes);
    if (fitting == 0 || size > kLargestBlock) return false;
    const Teams teams(op.slices, kRun<Key>, Teams::kUsualBlock, fitting);
    launch(
        kernel,
        {ceil_div<int64_t>(op.slices.count, teams.count()), teams.threads(), teams.count() * bytes},
        stream, op, Layout{teams, scratch, pitch});
    return true;
  });
}

template bool solve_merged(const Statistic<QuantileParameters>&, CudaStream);
template bool solve_merged(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
