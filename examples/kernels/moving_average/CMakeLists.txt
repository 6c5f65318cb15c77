cmake_minimum_required(VERSION 3.26)
project(moving_average LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
execute_process(COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
                OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

nanobind_add_module(_handlers NB_SUPPRESS_WARNINGS handlers.cc)
target_include_directories(_handlers SYSTEM PRIVATE "${jaxlib}/include")

# The CUDA kernel is built if CUDAARCHS names a GPU.
if(DEFINED ENV{CUDAARCHS})
  enable_language(CUDA)
  set_target_properties(_handlers PROPERTIES CUDA_ARCHITECTURES "$ENV{CUDAARCHS}")
  target_sources(_handlers PRIVATE kernel.cu)
  target_compile_definitions(_handlers PRIVATE WITH_CUDA)
endif()
install(TARGETS _handlers LIBRARY DESTINATION moving_average)
