#pragma once

#include <string>

namespace gpuops::cuda {

// Describes a cudaError_t, with the cure where the installation is at fault.
std::string explain(int status);

// Throws unless `status` is cudaSuccess.
void check(int status);

}  // namespace gpuops::cuda
