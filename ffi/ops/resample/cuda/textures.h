#pragma once

#include <cstdint>
#include <vector>

#include "runtime/backends.h"

namespace gpuops::cuda {

// The texture objects of one call, on the device that is current.
//
// Destroying a texture is not ordered by the stream, and a stream's callback may not call CUDA. So
// they retire behind an event, and a later call on that device destroys those that have passed it.
class Textures {
 public:
  using Object = unsigned long long;

  explicit Textures(CudaStream stream);
  // For a call that fails. Otherwise `retire` has left nothing.
  ~Textures();

  Textures(const Textures&) = delete;
  Textures& operator=(const Textures&) = delete;

  // A linearly filtered view of float32 rows.
  Object create(const void* pixels, int64_t height, int64_t width, int64_t pitch_bytes);

  // Call this after the last launch that uses them.
  void retire();

 private:
  CudaStream stream_;
  int device_ = 0;
  std::vector<Object> objects_;
};

// How many exist in this process.
int64_t live_texture_count();

}  // namespace gpuops::cuda
