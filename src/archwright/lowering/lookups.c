/* Some callers find NVIDIA's functions by name. They get ours, where we have one. */
#define _GNU_SOURCE
#include <string.h>

#include "real.h"

void cuTensorMapEncodeTiled(), nvmlDeviceGetCudaComputeCapability(), nvmlDeviceGetName();
void nvrtcGetCUBIN(), nvrtcGetCUBINSize();

/* The compiler must make the last call a jump: dlsym's search depends on who called it. */
void *dlsym(void *library, const char *name) {
#define OURS(function) \
  if (!strcmp(name, #function)) return function
  OURS(cuTensorMapEncodeTiled);
  OURS(nvmlDeviceGetCudaComputeCapability);
  OURS(nvmlDeviceGetName);
  OURS(nvrtcGetCUBIN);
  OURS(nvrtcGetCUBINSize);
  return real_dlsym()(library, name);
}
