#include "kernels.h"

// nvcc names what is in an anonymous namespace after the file's path, and __FILE__ holds the path
// itself. Both are here so that comparing two builds shows whether the build folder leaks in.
namespace {

__device__ const char* origin;

__global__ void scale_kernel(float* values, int64_t count, float factor) {
  const int64_t index = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (index < count) values[index] *= factor;
  if (index == 0) origin = __FILE__;
}

}  // namespace

int launch_scale(float* values, int64_t count, float factor, void* stream) {
  scale_kernel<<<count / 256 + 1, 256, 0, static_cast<cudaStream_t>(stream)>>>(values, count, factor);
  return cudaGetLastError();
}
