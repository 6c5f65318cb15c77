#include "runtime/cuda/nvshmem.h"

#include <cuda_runtime_api.h>

#include <atomic>
#include <bit>
#include <set>
#include <stdexcept>
#include <utility>

#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::cuda {
namespace {

// As jax_gpuops/_one_sided/put.cu writes it.
struct Fault {
  static constexpr int64_t kNone = 0, kPe = 1;
  std::atomic<int64_t> argument;
  int64_t value, last;
};

struct State {
  std::mutex mutex;
  std::map<std::string, uintptr_t> functions;
  // Null unless NVSHMEM runs.
  Fault* fault = nullptr;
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

void Nvshmem::attach(std::map<std::string, uintptr_t> functions, int64_t fault) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, sizeof(Fault)));
  set_buffer(fault, std::bit_cast<uintptr_t>(memory), sizeof(Fault));
  const std::scoped_lock lock(state().mutex);
  state().functions = std::move(functions);
  state().fault = new (memory) Fault{};
}

void Nvshmem::detach() {
  const std::scoped_lock lock(state().mutex);
  state().fault = nullptr;
}

void Nvshmem::set_buffer(int64_t number, uintptr_t address, size_t bytes) {
  const std::scoped_lock lock(state().mutex);
  state().buffers.erase(number);
  if (address != 0) state().buffers[number] = {std::bit_cast<std::byte*>(address), bytes};
}

Nvshmem::Nvshmem() : lock_(state().mutex) {
  if (state().fault == nullptr)
    throw std::invalid_argument("NVSHMEM is not running; call jax_gpuops.nvshmem.initialize");
  Fault& fault = *state().fault;
  if (fault.argument == Fault::kNone) return;
  const bool is_pe = fault.argument.exchange(Fault::kNone) == Fault::kPe;
  throw std::invalid_argument(std::string("an earlier put has sent nothing: its ") +
                              (is_pe ? "pe" : "offset") + " must be from 0 to " +
                              std::to_string(fault.last) + ", but was " +
                              std::to_string(fault.value));
}

std::span<std::byte> Nvshmem::buffer(int64_t number) const {
  const auto found = state().buffers.find(number);
  require(found != state().buffers.end(), "the symmetric buffer has been freed");
  return found->second;
}

void Nvshmem::barrier_all(CudaStream stream) const {
  call<void>("nvshmemx_barrier_all_on_stream", stream);
}

void Nvshmem::adopt(void* library) const {
  if (state().libraries.contains(library)) return;
  require(call<int>("nvshmemx_culibrary_init", library) == 0,
          "NVSHMEM refuses the kernel. Are its headers and libraries of one release?");
  state().libraries.insert(library);
}

}  // namespace gpuops::cuda
