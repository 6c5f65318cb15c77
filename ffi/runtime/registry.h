#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/handler.h"

namespace gpuops {

// What the families of ops hand to Python.
struct Registry {
  using EntryPoint = XLA_FFI_Error* (*)(XLA_FFI_CallFrame*);

  std::map<std::string, EntryPoint> cpu;
  std::map<std::string, EntryPoint> cuda;
  std::map<std::string, EntryPoint> cuda_prepare;
  std::map<std::string, std::variant<int64_t, double>> constants;
  std::map<std::string, std::vector<std::string>> choices;

  // An Op is constructed from a Call, and has a `run` for each back end that it serves. One that a
  // CUDA graph should not replay has a member kStaysOutOfGraphs, and one that loads code of its own
  // onto the GPU a static `prepare`.
  template <class Op>
  void add_op(const char* name) {
    if constexpr (requires(Op op, ThreadPool pool) { op.run(pool); }) {
      cpu[name] = entry_point<Op, ThreadPool>(
          cpu_handler(name, [](const Call& call, const ThreadPool& pool) { Op(call).run(pool); }));
    }
#ifdef GPUOPS_WITH_CUDA
    constexpr bool kStaysOut = requires { Op::kStaysOutOfGraphs; };
    cuda[name] = entry_point<Op, CudaStream>(cuda_handler(
        name, [](const Call& call, CudaStream stream) { Op(call).run(stream); }, !kStaysOut));
    if constexpr (requires { Op::prepare; }) {
      cuda_prepare[name] = entry_point<Op, Attributes>(prepare_handler(name, Op::prepare));
    }
#endif
  }

  template <class Enum, size_t kCount>
  void add_choices(const char* name, const Choice<Enum> (&table)[kCount]) {
    for (const Choice<Enum>& each : table) choices[name].emplace_back(each.name);
  }

  // XLA takes a plain function. Its handler is never destroyed, since a call may outlast `main`.
  template <class Op, class Stage>
  static EntryPoint entry_point(Handler handler) {
    static const auto* const kept = new Handler(std::move(handler));
    return [](XLA_FFI_CallFrame* frame) { return (*kept)(frame); };
  }
};

// Each folder in ops/ defines one at namespace scope, so that no other file lists the families.
class Family {
 public:
  explicit Family(void (*add_to)(Registry&)) noexcept
      : add_to_(add_to), next_(std::exchange(first_, this)) {}

  static Registry register_all() {
    Registry registry;
    for (const Family* each = first_; each != nullptr; each = each->next_) each->add_to_(registry);
    return registry;
  }

 private:
  static inline const Family* first_ = nullptr;

  void (*add_to_)(Registry&);
  const Family* next_;
};

}  // namespace gpuops
