#pragma once

#include <string>

#include "runtime/call.h"

namespace gpuops::user {

// A function of the shared library that travels in the call's parameters.
void* find_function(const Attributes& parameters, const std::string& name);

}  // namespace gpuops::user
