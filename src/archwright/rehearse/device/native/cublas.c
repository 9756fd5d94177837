/* cuBLAS. NVIDIA ships its kernels for every GPU that we know, so products are only noted. */
#include "gpu.h"

typedef struct { void *stream; int math_mode, pointer_mode; } Handle;

int cublasCreate_v2(Handle **handle) { return SET(handle, gpu_handle()); }
int cublasSetStream_v2(Handle *handle, void *stream) { return SET(&handle->stream, stream); }
int cublasGetStream_v2(Handle *handle, void **stream) { return SET(stream, handle->stream); }
int cublasSetMathMode(Handle *handle, int mode) { return SET(&handle->math_mode, mode); }
int cublasGetMathMode(Handle *handle, int *mode) { return SET(mode, handle->math_mode); }
int cublasSetPointerMode_v2(Handle *handle, int mode) { return SET(&handle->pointer_mode, mode); }
int cublasGetPointerMode_v2(Handle *handle, int *mode) { return SET(mode, handle->pointer_mode); }
int cublasGetVersion_v2(Handle *handle, int *version) { return SET(version, LIBRARY_VERSION); }
int cublasGetProperty(int part, int *value) {
  return SET(value, ((int[]){LIBRARY_VERSION / 10000, LIBRARY_VERSION / 100 % 100, 0})[part % 3]);
}
const char *cublasGetStatusString(int status) { return "not supported by the virtual GPU"; }
