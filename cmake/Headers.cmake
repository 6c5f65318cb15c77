# Users' kernels are compiled at run time, against headers that travel inside the extension.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/ffi" ffi/ops/user/headers/*)
set(entries "")
foreach(header IN LISTS headers
        ITEMS numeric/divisor.h numeric/dtype.h numeric/format.h numeric/portable.h
              slices/tiles.h slices/cuda/broadcast.cuh slices/cuda/pack.cuh)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "ffi/${header}")
  file(READ "ffi/${header}" text)
  string(APPEND entries "{\"${header}\", R\"header(${text})header\"},\n")
endforeach()
file(CONFIGURE OUTPUT embedded_headers.cc @ONLY CONTENT [[
#include "ops/user/embedded_headers.h"
std::map<std::string, std::string> gpuops::user::embedded_headers() { return {@entries@}; }
]])
list(APPEND sources "${PROJECT_BINARY_DIR}/embedded_headers.cc")
