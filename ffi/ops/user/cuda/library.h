#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "runtime/backends.h"
#include "runtime/call.h"

namespace gpuops::user {

// Loads the cubin in the call's parameters onto the current device, unless it is there. Loading
// waits for the GPU, so among collectives it could wait forever. Returns its cudaLibrary_t.
void* load_kernels(const Attributes& parameters);

// Three extents of the grid, three of a block, and the bytes of dynamic shared memory.
using LaunchShape = std::span<const int64_t, 7>;

// Launches one of the cubin's kernels, which has one parameter. All blocks of a cooperative launch
// run at once.
void launch_kernel(const Attributes& parameters, const std::string& name, LaunchShape shape,
                   CudaStream stream, const void* parameter, bool is_cooperative = false);

// Where a variable of the cubin lies in the device's memory.
std::span<std::byte> find_variable(const Attributes& parameters, const std::string& name);

}  // namespace gpuops::user
