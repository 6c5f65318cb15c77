// NVSHMEM, once Python has started it (jax_gpuops/nvshmem.py). Nothing is linked against it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "runtime/backends.h"

namespace gpuops::cuda {

// Only one thread at a time may call NVSHMEM, so each of these holds a lock.
class Nvshmem {
 public:
  // Takes the addresses of the host library's functions. It makes the buffer number `fault` in
  // pinned memory, where a put reports a wrong index.
  static void attach(std::map<std::string, uintptr_t> functions, int64_t fault);
  static void detach();
  // A program names a symmetric buffer by its number, which unlike its address is the same on each
  // PE and in each run. The address 0 marks one that has been freed.
  static void set_buffer(int64_t number, uintptr_t address, size_t bytes);

  // Throws unless NVSHMEM runs, since it would end the process. It also throws, once, what a put
  // has reported.
  Nvshmem();

  std::span<std::byte> buffer(int64_t number) const;
  void barrier_all(CudaStream stream) const;
  // Gives NVSHMEM's state to the device functions in a cudaLibrary_t, unless they have it.
  void adopt(void* library) const;

 private:
  std::unique_lock<std::mutex> lock_;
};

}  // namespace gpuops::cuda
