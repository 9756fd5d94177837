/* The CuTe DSL's run-time library, which links the CUDA runtime statically. The code that the DSL
   generates calls these functions, and the runtime's own under their names with a "_" in front. */
#include "gpu.h"
#include <cuda_runtime_api.h>

typedef void (*Raise)(const char *kind, const char *message);
typedef void (*RaiseParts)(const char *kind, const char **parts, int count);

void CuteDSLRT_TVMFFISetRaisedCudaError(RaiseParts raise, int error) {
  raise("RuntimeError", (const char *[]){"CUDA error: ", cudaGetErrorString(error)}, 2);
}

void CuteDSLRT_TVMFFISetRaisedCudaLaunchError(RaiseParts raise) {
  raise("RuntimeError", (const char *[]){"a CuTe DSL launch exceeds this GPU's limits"}, 1);
}

const char *cuda_dialect_get_error_name(int error) { return cudaGetErrorName(error); }

int cuda_dialect_init_library_once(cudaLibrary_t *library, int (*load)(cudaLibrary_t *),
                                   int (*load_to_device)(cudaLibrary_t *, int), Raise raise) {
  if (*library) return 0;
  int error = load(library);
  if (!error) error = load_to_device(library, gpu_device);
  if (error) raise("RuntimeError", cudaGetErrorString(error));
  return error;
}

cudaError_t _cudaLaunchKernelEx(const cudaLaunchConfig_t *config, const void *kernel, void **a) {
  return cudaLaunchKernelExC(config, kernel, a);
}
