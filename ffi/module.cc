// Hands the handlers to Python. Nothing here touches a GPU.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "numeric/decimal.h"
#include "ops/order/distributed.h"
#include "ops/order/statistics.h"
#include "ops/outliers/select.h"
#include "ops/resample/sample.h"
#include "runtime/handlers.h"

#ifdef GPUOPS_WITH_CUDA
#include "ops/resample/cuda/textures.h"
#include "runtime/cuda/status.h"
#endif

namespace nb = nanobind;

NB_MODULE(_native, module) {
  nb::dict cpu;
  nb::dict cuda;
  for (const gpuops::Handlers& handlers : gpuops::all_handlers()) {
    cpu[handlers.name] = nb::capsule(handlers.cpu);
    if (handlers.cuda != nullptr) cuda[handlers.name] = nb::capsule(handlers.cuda);
  }
  module.attr("cpu_handlers") = cpu;
  module.attr("cuda_handlers") = cuda;
  module.attr("ffi_version") = gpuops::ffi_version();
  module.attr("most_listed_dimensions") = gpuops::Listing::kMostDimensions;
  module.attr("shortest_select_span") = gpuops::Select::kShortestSpan;
  module.attr("longest_staged_slice") = gpuops::Statistics::kLongestStaged;
  module.attr("mad_to_std") = gpuops::Clipper::kMadToStd;
  module.attr("most_bin_bits") = gpuops::Histogram::kMostBinBits;
  module.attr("relay_bytes") = sizeof(gpuops::DistributedState);
  module.attr("longest_image_side") = gpuops::Sample::kLongestSide;
  module.attr("largest_texture") =
      nb::make_tuple(gpuops::SampleTexture::kTallest, gpuops::SampleTexture::kWidest);
  module.attr("texture_alignment") = gpuops::SampleTexture::kAlignment;
  module.attr("cuda_architectures") = GPUOPS_CUDA_ARCHITECTURES;
  module.def("as_decimal", &gpuops::as_decimal);
#ifdef GPUOPS_WITH_CUDA
  module.def("explain_cuda_status", &gpuops::cuda::explain);
  module.def("live_texture_count", &gpuops::cuda::live_texture_count);
#else
  module.def("live_texture_count", [] { return 0; });
#endif
}
