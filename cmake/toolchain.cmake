# Points CMake at the locked compilers, CUDA and torch. archwright sets the environment variables.
set(_root "$ENV{ARCHWRIGHT_TOOLCHAIN}")
set(_tools "${_root}/conda/bin/$ENV{ARCHWRIGHT_TARGET_CPU}-conda-linux-gnu-")

if(NOT "$ENV{ARCHWRIGHT_TARGET_CPU}" STREQUAL "$ENV{ARCHWRIGHT_HOST_CPU}")
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR "$ENV{ARCHWRIGHT_TARGET_CPU}")
  # The build's Python runs on the host. Extensions use the stable ABI, so its headers serve.
  set(CMAKE_POLICY_DEFAULT_CMP0190 OLD)
else()
  # torch's CMake files run a program that needs libcudart, which the machine may not have.
  set(ENV{LD_LIBRARY_PATH} "${_root}/cuda/lib64")
endif()

set(CMAKE_C_COMPILER "${_tools}gcc")
set(CMAKE_CXX_COMPILER "${_tools}g++")
set(CMAKE_CUDA_HOST_COMPILER "${_tools}g++")
set(CMAKE_CUDA_COMPILER "${_root}/cuda/bin/nvcc")
set(CUDAToolkit_ROOT "${_root}/cuda")
set(CUDA_TOOLKIT_ROOT_DIR "${_root}/cuda" CACHE PATH "")

# Extensions find torch and CUDA because `import torch` has loaded them, as the official ones do.
set(CMAKE_SKIP_RPATH ON CACHE BOOL "")

# A private libstdc++ keeps the wheel as portable as the sysroot's glibc, whatever GCC's version.
# Its symbols are hidden, so that they never mix with those of the copy that torch uses.
set(CMAKE_MODULE_LINKER_FLAGS_INIT
    "-static-libstdc++ -Wl,--exclude-libs,ALL,--as-needed \"-Wl,--version-script=${CMAKE_CURRENT_LIST_DIR}/hide-cxx.map\"")
