// Hands the handlers to Python. Nothing here touches a GPU.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "numeric/decimal.h"
#include "numeric/dtype.h"
#include "ops/user/embedded_headers.h"
#include "runtime/cpu/vectorize.h"
#include "runtime/registry.h"
#include "solver/step.h"

#ifdef GPUOPS_WITH_CUDA
#include "ops/resample/cuda/textures.h"
#include "runtime/cuda/modules.h"
#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/status.h"
#endif

namespace nb = nanobind;

namespace {

nb::dict as_capsules(const std::map<std::string, gpuops::Registry::EntryPoint>& entry_points) {
  nb::dict capsules;
  for (const auto& [name, function] : entry_points) {
    capsules[name.c_str()] = nb::capsule(reinterpret_cast<void*>(function));
  }
  return capsules;
}

#ifdef GPUOPS_WITH_CUDA
gpuops::Registry::EntryPoint preload_entry_point() {
  using gpuops::cuda::Module;
  return gpuops::Registry::entry_point<Module, gpuops::Attributes>(gpuops::prepare_handler(
      "loading the kernels", [](const gpuops::Attributes&) { Module::load_all(); }));
}
#endif

}  // namespace

NB_MODULE(_native, module) {
  using gpuops::Kind;
  const gpuops::Registry registry = gpuops::Family::register_all();
  module.attr("cpu_handlers") = as_capsules(registry.cpu);
  module.attr("cuda_handlers") = as_capsules(registry.cuda);
  module.attr("cuda_prepare_handlers") = as_capsules(registry.cuda_prepare);
  module.attr("constants") = registry.constants;
  module.attr("choices") = registry.choices;
  module.attr("unsigned_kind") = static_cast<int>(Kind::kUnsigned);
  module.attr("signed_kind") = static_cast<int>(Kind::kSigned);
  module.attr("float_kind") = static_cast<int>(Kind::kFloat);
  module.attr("ffi_version") = gpuops::ffi_version();
  module.attr("cuda_architectures") = GPUOPS_CUDA_ARCHITECTURES;
  module.attr("headers") = gpuops::user::embedded_headers();
  module.def("instruction_set", &gpuops::cpu::instruction_set_name);
  module.def("step_sizes", &gpuops::Step::sizes);
  module.def("as_decimal", &gpuops::as_decimal);
#ifdef GPUOPS_WITH_CUDA
  module.attr("cuda_preload_handler") = nb::capsule(reinterpret_cast<void*>(preload_entry_point()));
  module.attr("cuda_major") = gpuops::cuda::major_version();
  module.def("unloaded_kernel_count", &gpuops::cuda::Module::unloaded_kernel_count);
  module.def("explain_cuda_status", &gpuops::cuda::explain);
  module.def("live_texture_count", &gpuops::cuda::live_texture_count);
  // A handler may hold their lock.
  const nb::call_guard<nb::gil_scoped_release> may_wait;
  module.def("attach_nvshmem", &gpuops::cuda::Nvshmem::attach, may_wait);
  module.def("detach_nvshmem", &gpuops::cuda::Nvshmem::detach, may_wait);
  module.def("check_puts", [] { const gpuops::cuda::Nvshmem checked; }, may_wait);
  module.def("set_symmetric_buffer", &gpuops::cuda::Nvshmem::set_buffer, may_wait);
#else
  module.attr("cuda_major") = nb::none();
  module.def("live_texture_count", [] { return 0; });
#endif
}
