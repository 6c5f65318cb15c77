#pragma once

#include <string>

namespace gpuops::cuda {

// Of the CUDA that this was built with.
int major_version();

// Describes a cudaError_t, with the cure where the installation is at fault.
std::string explain(int status);

// Throws unless `status` is cudaSuccess.
void check(int status);

}  // namespace gpuops::cuda
