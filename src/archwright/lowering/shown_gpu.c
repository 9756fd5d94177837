/* Preloaded, this shows a Hopper GPU as one of capability 12.x to torch, Triton and the engine.
 * cuBLAS and cuDNN ask the driver in other ways, so they see Hopper and run their code for it.
 *
 * The compiler's command line defines NAME, MAJOR, MINOR, MULTIPROCESSORS, THREADS, SHARED_BYTES,
 * BLOCK_SHARED_BYTES, MARK and MARK_OFFSET. No CUDA header is needed: a test compares the numbers
 * below with those of CUDA 13. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "real.h"

enum { INVALID_VALUE = 1, NOT_SUPPORTED = 801, DYNAMIC_SHARED_BYTES = 8, PTX_VERSION_OFFSET = 32 };
enum { BYTES = 0, PACKED_FP4 = 13, PADDED_FP4 = 14, PADDED_FP6 = 15, MAX_RANK = 5 };

static const struct {
  int attribute, offset, value; /* The offset is that in cudaDeviceProp. */
} SHOWN[] = {
    {75, 360, MAJOR},   {76, 364, MINOR},        {16, 384, MULTIPROCESSORS},
    {39, 604, THREADS}, {81, 624, SHARED_BYTES}, {97, 672, BLOCK_SHARED_BYTES},
};
#define EACH_SHOWN(n) for (size_t n = 0; n < sizeof SHOWN / sizeof *SHOWN; n++)

#define RUNTIME(name) REAL("libcudart.so.13", name)
#define DRIVER(name) REAL("libcuda.so.1", name)

/* No limit is raised: blocks that wait for each other must still fit the real GPU. */
static void show(size_t n, int *value) {
  if (SHOWN[n].attribute == 75 || SHOWN[n].attribute == 76 || SHOWN[n].value < *value)
    *value = SHOWN[n].value;
}

static int show_attribute(int error, int attribute, int *value) {
  EACH_SHOWN(n) if (!error && SHOWN[n].attribute == attribute) show(n, value);
  return error;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
  return show_attribute(RUNTIME(cudaDeviceGetAttribute)(value, attribute, device), attribute, value);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return show_attribute(DRIVER(cuDeviceGetAttribute)(value, attribute, device), attribute, value);
}

int cudaGetDeviceProperties(char *properties, int device) {
  int error = RUNTIME(cudaGetDeviceProperties)(properties, device);
  EACH_SHOWN(n) if (!error) show(n, (int *)(properties + SHOWN[n].offset));
  if (!error) strcpy(properties, NAME);
  return error;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
  *major = MAJOR;
  *minor = MINOR;
  return 0;
}

/* vLLM chooses its tuned configurations by the name. */
int nvmlDeviceGetName(void *device, char *name, unsigned room) {
  snprintf(name, room, "%s", NAME);
  return 0;
}

int cudaFuncSetAttribute(const void *kernel, int attribute, int value) {
  if (attribute == DYNAMIC_SHARED_BYTES && value > BLOCK_SHARED_BYTES) {
    fprintf(stderr, "archwright: a kernel asks for %d bytes of shared memory; the limit is %d\n",
            value, BLOCK_SHARED_BYTES);
    return INVALID_VALUE;
  }
  return RUNTIME(cudaFuncSetAttribute)(kernel, attribute, value);
}

int cudaFuncGetName(const char **name, const void *kernel);

/* CUB's host code asks an empty kernel what it was compiled for, and sizes its launches by that.
 * The kernel's name still says so. */
int cudaFuncGetAttributes(char *attributes, const void *kernel) {
  int error = RUNTIME(cudaFuncGetAttributes)(attributes, kernel);
  const char *name, *arch;
  if (!error && !RUNTIME(cudaFuncGetName)(&name, kernel) && strstr(name, "EmptyKernel") &&
      (arch = strstr(name, "_SM_12")))
    *(int *)(attributes + PTX_VERSION_OFFSET) = 120 + arch[6] - '0';
  return error;
}

static int refuse(const char *what) {
  fprintf(stderr, "archwright: no rule lowers a tensor map %s\n", what);
  return NOT_SUPPORTED;
}

/* rules/tensor_maps.py has the other half of this. */
int cuTensorMapEncodeTiled(uint32_t *map, int type, uint32_t rank, void *address,
                           const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                           const uint32_t *steps, int interleave, int swizzle, int promotion,
                           int fill) {
  uint64_t byte_sizes[MAX_RANK];
  uint32_t byte_box[MAX_RANK];
  int packed = type == PACKED_FP4;
  if (type == PADDED_FP4 || type == PADDED_FP6) return refuse("of padded 4-bit or 6-bit elements");
  if (packed) {
    if (!rank || rank > MAX_RANK || sizes[0] % 2 || box[0] % 2) return INVALID_VALUE;
    if (interleave) return refuse("of interleaved 4-bit elements");
    sizes = memcpy(byte_sizes, sizes, rank * sizeof *sizes);
    box = memcpy(byte_box, box, rank * sizeof *box);
    byte_sizes[0] /= 2;
    byte_box[0] /= 2;
  }
  int error = DRIVER(cuTensorMapEncodeTiled)(map, packed ? BYTES : type, rank, address, sizes,
                                             strides, box, steps, interleave, swizzle, promotion,
                                             fill);
  if (error) return error;
  if (map[MARK_OFFSET / 4]) return refuse("whose last word this driver uses");
  if (packed) map[MARK_OFFSET / 4] = MARK;
  return 0;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     unsigned long long flags, int *status) {
  int error = RUNTIME(cudaGetDriverEntryPointByVersion)(name, function, version, flags, status);
  if (!error && !strcmp(name, "cuTensorMapEncodeTiled")) *function = cuTensorMapEncodeTiled;
  return error;
}
