#include "runtime/cuda/nvshmem.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <bit>
#include <set>
#include <stdexcept>
#include <utility>

#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::cuda {
namespace {

struct State {
  std::mutex mutex;
  std::map<std::string, uintptr_t> functions;
  std::vector<bool> is_mapped;
  std::map<int64_t, std::span<std::byte>> buffers;
  std::set<void*> libraries;
};

// Never destroyed, since a call may outlast `main`.
State& state() {
  static auto& only = *new State;
  return only;
}

template <class Result, class... Arguments>
Result call(const char* function, Arguments... arguments) {
  return std::bit_cast<Result (*)(Arguments...)>(state().functions.at(function))(arguments...);
}

}  // namespace

void Nvshmem::attach(std::map<std::string, uintptr_t> functions, std::vector<bool> is_mapped) {
  const std::scoped_lock lock(state().mutex);
  state().functions = std::move(functions);
  state().is_mapped = std::move(is_mapped);
}

void Nvshmem::set_buffer(int64_t number, uintptr_t address, size_t bytes) {
  const std::scoped_lock lock(state().mutex);
  state().buffers.erase(number);
  if (address != 0) state().buffers[number] = {std::bit_cast<std::byte*>(address), bytes};
}

Nvshmem::Nvshmem() : lock_(state().mutex) {
  require(!state().is_mapped.empty(), "NVSHMEM is not running; call jax_gpuops.nvshmem.initialize");
}

std::span<std::byte> Nvshmem::buffer(int64_t number) const {
  const auto found = state().buffers.find(number);
  require(found != state().buffers.end(), "the symmetric buffer has been freed");
  return found->second;
}

void Nvshmem::barrier_all(CudaStream stream) const {
  call<void>("nvshmemx_barrier_all_on_stream", stream);
}

void Nvshmem::put(std::span<std::byte> target, const void* source, int64_t pe,
                  CudaStream stream) const {
  const int64_t count = std::ssize(state().is_mapped);
  if (pe < 0 || pe >= count) {
    throw std::invalid_argument("pe must be from 0 to " + std::to_string(count - 1) + ", but is " +
                                std::to_string(pe));
  }
  // A network card can read only the symmetric heap, and XLA's arrays are not in it.
  const bool stages = !state().is_mapped[pe];
  const std::span<std::byte> stage = buffer(0);
  const size_t most = stages ? stage.size() : target.size();
  for (size_t done = 0; done < target.size(); done += most) {
    const size_t bytes = std::min(most, target.size() - done);
    const void* part = static_cast<const std::byte*>(source) + done;
    if (stages) check(cudaMemcpyAsync(stage.data(), part, bytes, cudaMemcpyDefault, stream));
    call<void, void*, const void*, size_t, int>("nvshmemx_putmem_on_stream", &target[done],
                                                stages ? stage.data() : part, bytes,
                                                static_cast<int>(pe), stream);
  }
}

void Nvshmem::adopt(void* library) const {
  if (state().libraries.contains(library)) return;
  require(call<int>("nvshmemx_culibrary_init", library) == 0,
          "NVSHMEM refuses the kernel. Are its headers and libraries of one release?");
  state().libraries.insert(library);
}

}  // namespace gpuops::cuda
