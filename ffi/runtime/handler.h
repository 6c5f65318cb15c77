#pragma once

#include <functional>
#include <vector>

#include "runtime/backends.h"
#include "runtime/call.h"

struct XLA_FFI_CallFrame;
struct XLA_FFI_Error;

namespace gpuops {

// Decodes one of XLA's calls, runs an op on it, and turns any exception into an FFI error.
using Handler = std::function<XLA_FFI_Error*(XLA_FFI_CallFrame*)>;

Handler cpu_handler(const char* name, void (*run)(const Call&, const ThreadPool&));
Handler cuda_handler(const char* name, void (*run)(const Call&, CudaStream), bool joins_graphs);
// For XLA's prepare stage, which all devices finish before any of them starts the program.
Handler prepare_handler(const char* name, void (*prepare)(const Attributes&));

// The version of the FFI headers that the handlers were compiled against.
std::vector<int> ffi_version();

}  // namespace gpuops
