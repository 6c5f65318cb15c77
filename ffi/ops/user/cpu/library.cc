#include "ops/user/cpu/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <system_error>

#include "runtime/cpu/vectorize.h"
#include "runtime/memo.h"

namespace gpuops::user {
namespace {

// dlopen takes only a file, and knows a library by its name.
void* load(const Attributes& parameters, const std::string& digest) {
  if (parameters.choice("instruction_set", cpu::kInstructionSets) > cpu::instruction_set()) {
    throw std::invalid_argument(
        "the kernel was compiled for " + std::string(parameters.text("instruction_set")) +
        ". Export it again with JAX_GPUOPS_CPU_ISA=" + cpu::instruction_set_name() + ".");
  }
  std::string path = std::filesystem::temp_directory_path() / ("jax_gpuops-" + digest + "-XXXXXX");
  const int descriptor = mkstemp(path.data());
  if (descriptor < 0) throw std::system_error(errno, std::generic_category(), path);
  close(descriptor);
  std::ofstream file(path, std::ios::binary);
  file << parameters.text("binary");
  file.close();
  void* library = file ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  if (library != nullptr) return library;
  throw std::runtime_error("the kernel cannot be loaded (" +
                           (file ? dlerror() : path + " cannot be written") +
                           "). TMPDIR must name a folder that has room, and allows running files.");
}

}  // namespace

void* find_function(const Attributes& parameters, const std::string& name) {
  static auto& libraries = *new Memo<std::string, void*>;
  const std::string digest(parameters.text("digest"));
  void* library = libraries.get(digest, [&] { return load(parameters, digest); });
  void* function = dlsym(library, name.c_str());
  if (function == nullptr) throw std::invalid_argument("the binary has no kernel " + name);
  return function;
}

}  // namespace gpuops::user
