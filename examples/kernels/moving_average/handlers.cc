// Ordinary XLA FFI handlers. They know nothing of jax_gpuops, or of sharding.
#include <nanobind/nanobind.h>

#include "smooth.h"
#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;

static ffi::Error on_cpu(Floats x, ffi::Result<Floats> y, float decay) {
  const int64_t length = x.dimensions().back();
  for (size_t start = 0; start < x.element_count(); start += length) {
    smooth_row(x.typed_data() + start, y->typed_data() + start, length, decay);
  }
  return ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER(kOnCpu, on_cpu,
                       ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Attr<float>("decay"));

#ifdef WITH_CUDA
static ffi::Error on_cuda(CUstream_st* stream, Floats x, ffi::Result<Floats> y, float decay) {
  const int64_t length = x.dimensions().back(), rows = x.element_count() / length;
  const char* problem =
      smooth_on_cuda(stream, x.typed_data(), y->typed_data(), rows, length, decay);
  return problem == nullptr ? ffi::Error::Success() : ffi::Error::Internal(problem);
}

XLA_FFI_DEFINE_HANDLER(kOnCuda, on_cuda,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<CUstream_st*>>()
                           .Arg<Floats>()
                           .Ret<Floats>()
                           .Attr<float>("decay"),
                       {ffi::Traits::kCmdBufferCompatible});
#endif

NB_MODULE(_handlers, module) {
  nanobind::dict handlers;
  handlers["cpu"] = nanobind::capsule(reinterpret_cast<void*>(kOnCpu));
#ifdef WITH_CUDA
  handlers["CUDA"] = nanobind::capsule(reinterpret_cast<void*>(kOnCuda));
#endif
  module.attr("by_platform") = handlers;
}
