#include "runtime/cpu/vectorize.h"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "runtime/error.h"

#if defined(__x86_64__) && defined(__GNUC__)

namespace gpuops::cpu {
namespace {

InstructionSet supported() {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::kBaseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
}

InstructionSet allowed() {
  const char* setting = std::getenv("JAX_GPUOPS_CPU_ISA");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name == "baseline") return InstructionSet::kBaseline;
  if (name == "avx2") return InstructionSet::kAvx2;
  require(name.empty() || name == "avx512", "JAX_GPUOPS_CPU_ISA must be baseline, avx2 or avx512");
  return InstructionSet::kAvx512;
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet chosen = std::min(supported(), allowed());
  return chosen;
}

}  // namespace gpuops::cpu

#endif
