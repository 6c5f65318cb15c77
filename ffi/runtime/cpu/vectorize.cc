#include "runtime/cpu/vectorize.h"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <string_view>

namespace gpuops::cpu {
namespace {

InstructionSet supported() {
#if defined(__x86_64__) && defined(__GNUC__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) {
    return InstructionSet::kBaseline;
  }
  const bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
#else
  return InstructionSet::kBaseline;
#endif
}

InstructionSet allowed() {
  const char* setting = std::getenv("JAX_GPUOPS_CPU_ISA");
  const std::string_view name = setting == nullptr ? "" : setting;
  if (name.empty()) return InstructionSet::kAvx512;
  for (const auto& each : kInstructionSets) {
    if (name == each.name) return each.value;
  }
  throw std::invalid_argument("JAX_GPUOPS_CPU_ISA must be baseline, avx2 or avx512");
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet chosen = std::min(supported(), allowed());
  return chosen;
}

const char* instruction_set_name() {
  return kInstructionSets[static_cast<int>(instruction_set())].name;
}

}  // namespace gpuops::cpu
