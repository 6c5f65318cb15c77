# Chooses nvcc: CUDACXX if it is set, else the one in NVIDIA's wheels, else the system's.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  find_in_python_package(wheel_nvcc nvidia cu13/bin/nvcc)
  if(wheel_nvcc)
    set(CMAKE_CUDA_COMPILER "${wheel_nvcc}" CACHE FILEPATH "The CUDA compiler")
    # That nvcc looks for its libraries in lib64, and the wheels put them in lib.
    cmake_path(SET wheel_libraries NORMALIZE "${wheel_nvcc}/../../lib")
    string(APPEND CMAKE_CUDA_FLAGS_INIT " \"-L${wheel_libraries}\"")
  else()
    include(CheckLanguage)
    check_language(CUDA)
    if(NOT CMAKE_CUDA_COMPILER)
      message(FATAL_ERROR "No CUDA compiler was found. Set CUDACXX to an nvcc, "
                          "or JAX_GPUOPS_CPU_ONLY=1 to build without the CUDA kernels.")
    endif()
  endif()
endif()

set(default_architectures OFF)
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(default_architectures ON)
endif()

set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_STANDARD_REQUIRED ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
  message(FATAL_ERROR "${CMAKE_CUDA_COMPILER} is CUDA ${CMAKE_CUDA_COMPILER_VERSION}, but jax_gpuops "
                      "needs 12.8 or later. Set CUDACXX to a newer nvcc, or unset it.")
endif()

# The kernels use nothing newer than sm_80, so its PTX serves every GPU, later ones included. Making
# that only once nearly halves the build.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(default_architectures)
  set(architectures sm_80 sm_90 sm_100 sm_120 compute_80)
  set(CMAKE_CUDA_ARCHITECTURES OFF CACHE STRING "CUDA architectures" FORCE)
  foreach(code IN LISTS architectures)
    string(APPEND CMAKE_CUDA_FLAGS " -gencode=arch=compute_80,code=${code}")
  endforeach()
endif()
