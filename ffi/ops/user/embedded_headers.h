#pragma once

#include <map>
#include <string>

namespace gpuops::user {

// The text of each header that generated code includes. cmake/Headers.cmake defines this.
std::map<std::string, std::string> embedded_headers();

}  // namespace gpuops::user
