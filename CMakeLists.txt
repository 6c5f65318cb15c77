cmake_minimum_required(VERSION 3.26)
project(jax_gpuops LANGUAGES CXX)

set(cpu_only_default ON)
if(LINUX AND NOT "$ENV{JAX_GPUOPS_CPU_ONLY}")
  set(cpu_only_default OFF)
endif()
option(JAX_GPUOPS_CPU_ONLY "Build without the CUDA kernels" ${cpu_only_default})
option(JAX_GPUOPS_SMALL_GPU "For tests: give any GPU the limits of a small one" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
find_package(nanobind CONFIG REQUIRED)

# Sets `variable` to `subfolder` of a Python package, without importing the package.
function(find_in_python_package variable package subfolder)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations, sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  foreach(folder IN LISTS folders)
    if(EXISTS "${folder}/${subfolder}")
      set(${variable} "${folder}/${subfolder}" PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

if(NOT XLA_INCLUDE_DIR)
  find_in_python_package(XLA_INCLUDE_DIR jaxlib include)
endif()
if(NOT XLA_INCLUDE_DIR)
  message(FATAL_ERROR "The XLA FFI headers were not found. Install jaxlib for ${Python_EXECUTABLE}.")
endif()

set(architectures "")
if(NOT JAX_GPUOPS_CPU_ONLY)
  include(cmake/Cuda.cmake)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ffi/*.cc ffi/*.cu)
list(REMOVE_ITEM sources ffi/module.cc)
if(JAX_GPUOPS_CPU_ONLY)
  list(FILTER sources EXCLUDE REGEX "/cuda/")
endif()
include(cmake/Headers.cmake)
# Objects, since a linker would leave out of an archive the families that register themselves.
add_library(kernels OBJECT ${sources})
target_include_directories(kernels PUBLIC ffi)
target_include_directories(kernels SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
foreach(header algorithm array cmath functional map memory numeric optional span stdexcept string
        variant vector)
  target_precompile_headers(kernels PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
endforeach()
# No fused multiply-adds on either back end, so that both round alike.
target_compile_options(kernels PRIVATE
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU,Clang,AppleClang>:-Wall;-Wextra;-ffp-contract=off;-fno-trapping-math>")

if(NOT JAX_GPUOPS_CPU_ONLY)
  target_include_directories(kernels SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
  target_compile_definitions(kernels PUBLIC GPUOPS_WITH_CUDA
                             $<$<BOOL:${JAX_GPUOPS_SMALL_GPU}>:GPUOPS_SMALL_GPU>)
  target_compile_options(kernels PRIVATE
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-Xcompiler=-Wall,-Wextra>")
endif()
list(JOIN architectures " " architectures)
target_compile_definitions(kernels PUBLIC GPUOPS_CUDA_ARCHITECTURES="${architectures}")

# A domain of its own, since a wheel has its own C++ library, and so its own exceptions.
nanobind_add_module(_native STABLE_ABI NB_DOMAIN jax_gpuops NB_SUPPRESS_WARNINGS ffi/module.cc)
target_link_libraries(_native PRIVATE kernels ${CMAKE_DL_LIBS})
if(LINUX)
  # Keeps the static CUDA runtime apart from any other in the process.
  target_link_options(_native PRIVATE "LINKER:--exclude-libs,ALL")
endif()
install(TARGETS _native LIBRARY DESTINATION jax_gpuops)
