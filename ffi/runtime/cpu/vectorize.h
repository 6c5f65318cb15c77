#pragma once

#include <cstdint>

#include "runtime/call.h"

namespace gpuops::cpu {

enum class InstructionSet : uint8_t { kBaseline, kAvx2, kAvx512 };

inline constexpr Choice<InstructionSet> kInstructionSets[] = {
    {"baseline", InstructionSet::kBaseline},
    {"avx2", InstructionSet::kAvx2},
    {"avx512", InstructionSet::kAvx512}};

// The widest that this CPU has and JAX_GPUOPS_CPU_ISA allows.
InstructionSet instruction_set();
const char* instruction_set_name();

#if defined(__x86_64__) && defined(__GNUC__)

template <class Body>
__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,bmi2,popcnt"),
               flatten)) void run_avx512(const Body& body) {
  body();
}

template <class Body>
__attribute__((target("avx2,bmi2,popcnt"), flatten)) void run_avx2(const Body& body) {
  body();
}

// Runs a copy of `body`, and of all that it calls, compiled for this CPU's vector instructions.
template <class Body>
void vectorized(const Body& body) {
  switch (instruction_set()) {
    case InstructionSet::kAvx512:
      return run_avx512(body);
    case InstructionSet::kAvx2:
      return run_avx2(body);
    case InstructionSet::kBaseline:
      return body();
  }
}

#else

template <class Body>
void vectorized(const Body& body) {
  body();
}

#endif

}  // namespace gpuops::cpu
