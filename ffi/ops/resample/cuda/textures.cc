#include "ops/resample/cuda/textures.h"

#include <cuda_runtime_api.h>

#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "runtime/cuda/status.h"

namespace gpuops::cuda {
namespace {

struct Retiring {
  cudaEvent_t last_use = nullptr;
  std::vector<Textures::Object> objects;
};

struct Registry {
  std::mutex mutex;
  std::map<int, std::list<Retiring>> by_device;
  std::atomic<int64_t> live = 0;
};

// Never destroyed, since XLA's threads may still be running at exit.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

cudaError_t destroy(std::vector<Textures::Object>& objects) {
  cudaError_t failure = cudaSuccess;
  for (const Textures::Object object : objects) {
    if (const cudaError_t status = cudaDestroyTextureObject(object)) failure = status;
    --registry().live;
  }
  objects.clear();
  return failure;
}

}  // namespace

Textures::Textures(CudaStream stream) : stream_(stream) {
  check(cudaGetDevice(&device_));
  const std::scoped_lock lock(registry().mutex);
  std::list<Retiring>& queue = registry().by_device[device_];
  while (!queue.empty()) {
    const cudaError_t status = cudaEventQuery(queue.front().last_use);
    if (status == cudaErrorNotReady) break;
    Retiring oldest = std::move(queue.front());
    queue.pop_front();
    check(status);
    check(destroy(oldest.objects));
    check(cudaEventDestroy(oldest.last_use));
  }
}

Textures::~Textures() { destroy(objects_); }

Textures::Object Textures::create(const void* pixels, int64_t height, int64_t width,
                                  int64_t pitch_bytes) {
  cudaResourceDesc resource{};
  resource.resType = cudaResourceTypePitch2D;
  resource.res.pitch2D = {const_cast<void*>(pixels),
                          {32, 0, 0, 0, cudaChannelFormatKindFloat},
                          static_cast<size_t>(width),
                          static_cast<size_t>(height),
                          static_cast<size_t>(pitch_bytes)};
  cudaTextureDesc filtering{};
  filtering.addressMode[0] = filtering.addressMode[1] = cudaAddressModeClamp;
  filtering.filterMode = cudaFilterModeLinear;
  objects_.reserve(objects_.size() + 1);
  Object object = 0;
  check(cudaCreateTextureObject(&object, &resource, &filtering, nullptr));
  ++registry().live;
  return objects_.emplace_back(object);
}

void Textures::retire() {
  // From here on a failure leaks them, which is safe. Destroying them would not be.
  Retiring retiring{nullptr, std::exchange(objects_, {})};
  check(cudaEventCreateWithFlags(&retiring.last_use, cudaEventDisableTiming));
  check(cudaEventRecord(retiring.last_use, stream_));
  const std::scoped_lock lock(registry().mutex);
  registry().by_device[device_].push_back(std::move(retiring));
}

int64_t live_texture_count() { return registry().live; }

}  // namespace gpuops::cuda
