# A torch extension in the engine's style: stable ABI, and sources chosen by architecture.
cmake_minimum_required(VERSION 3.26)
project(canary LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CUDA_STANDARD 20)

find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
find_package(Torch REQUIRED)

set(arch "$ENV{TORCH_CUDA_ARCH_LIST}")
string(REPLACE "." "" sm "${arch}")
string(REGEX REPLACE "-gencode +arch=[^ ]+" "" CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS}")
string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_${sm},code=sm_${sm}")

set(sources csrc/bindings.cpp csrc/scale.cu)
if(arch MATCHES "^12\\.[0-9][af]$")
  list(APPEND sources csrc/fp4.cu)
  set_property(SOURCE csrc/bindings.cpp APPEND PROPERTY COMPILE_DEFINITIONS ENABLE_FP4_SM120)
  message(STATUS "Building fp4 for archs: ${arch}")
else()
  message(STATUS "Not building fp4 as no compatible archs were found")
endif()

Python_add_library(_C MODULE USE_SABI 3.11 WITH_SOABI ${sources})
target_compile_definitions(_C PRIVATE USE_CUDA TORCH_TARGET_VERSION=0x020B000000000000ULL)
target_link_libraries(_C PRIVATE torch CUDA::cudart)
install(TARGETS _C LIBRARY DESTINATION archwright_canary COMPONENT _C)
