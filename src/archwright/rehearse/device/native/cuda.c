/* The driver: devices, contexts, streams, modules and launches. Its memory is in cuda_memory.c. */
#include "gpu.h"
#include <cuda.h>
#include <dlfcn.h>

static CUcontext context_of(int device) { return (CUcontext)(uintptr_t)(0x1000 + device); }
static int device_of(CUcontext context) { return (uintptr_t)context - 0x1000; }

CUresult cuGetErrorString(CUresult e, const char **text) { return SET(text, gpu_error_text(e, 0)); }
CUresult cuGetErrorName(CUresult e, const char **text) { return SET(text, gpu_error_text(e, 1)); }
CUresult cuDriverGetVersion(int *version) { return SET(version, gpu_ask("cuda").number[0]); }

static CUresult first_get_proc_address(const char *name, void **function, int v, cuuint64_t flags) {
  return cuGetProcAddress(name, function, v, flags, NULL);
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
  int first = version < 12000 && !strcmp(name, "cuGetProcAddress");
  *function = first ? (void *)first_get_proc_address : gpu_driver_function(name);
  if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

/* A library with its own copy of the runtime asks for these undocumented tables first.
   NVIDIA's compilers ask too, and do without. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) {
  Dl_info caller;
  if (dladdr(__builtin_return_address(0), &caller) &&
      (strstr(caller.dli_fname, "/libnvrtc") || strstr(caller.dli_fname, "/libnvJitLink")))
    return NOT_SUPPORTED;
  return gpu_missing("a library that links the CUDA runtime statically");
}

CUresult cuDeviceGetCount(int *count) { return SET(count, gpu_count()); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { return SET(device, ordinal); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  return SET(value, gpu_attribute(attribute));
}
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  snprintf(name, size, "%s", gpu_name());
  return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid *id, CUdevice d) { return SET(id, (CUuuid){.bytes[15] = d}); }
CUresult cuDeviceTotalMem(size_t *n, CUdevice d) { return SET(n, gpu_ask("capacity").number[0]); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) { return SET(c, context_of(d)); }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  *flags = 0;
  return SET(active, device == gpu_device);
}
CUresult cuCtxGetCurrent(CUcontext *context) { return SET(context, context_of(gpu_device)); }
CUresult cuCtxSetCurrent(CUcontext c) { return SET(&gpu_device, c ? device_of(c) : gpu_device); }
CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxSetCurrent(context); }
CUresult cuCtxPopCurrent(CUcontext *context) { return context ? cuCtxGetCurrent(context) : 0; }
CUresult cuCtxGetDevice(CUdevice *device) { return SET(device, gpu_device); }
CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) { return cuCtxGetDevice(device); }
CUresult cuCtxGetLimit(size_t *value, CUlimit limit) { return SET(value, 1 << 20); }
CUresult cuCtxGetId(CUcontext context, unsigned long long *id) { return SET(id, gpu_device + 1); }
CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *out, CUdevResourceType type) {
  if (type != CU_DEV_RESOURCE_TYPE_SM) return gpu_missing("a device resource");
  unsigned count = gpu_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  return SET(out, ((CUdevResource){.type = type, .sm = {count, 8, 8}}));
}
CUresult cuCtxGetDevResource(CUcontext context, CUdevResource *out, CUdevResourceType type) {
  return cuDeviceGetDevResource(gpu_device, out, type);
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { return cuCtxGetCurrent(context); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return SET(stream, gpu_handle()); }
CUresult cuStreamSynchronize(CUstream stream) { return gpu_synchronize(stream); }
CUresult cuStreamWaitEvent(CUstream s, CUevent event, unsigned f) { return gpu_wait(s, event); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  return SET(status, gpu_capture_of(stream) != 0);
}
CUresult cuEventCreate(CUevent *event, unsigned flags) { return SET(event, gpu_handle()); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return gpu_record(event, stream); }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return gpu_load((Module **)module, image, CALLER);
}
CUresult cuModuleLoadDataEx(CUmodule *m, const void *image, unsigned a, CUjit_option *b, void **c) {
  return gpu_load((Module **)m, image, CALLER);
}
CUresult cuModuleLoad(CUmodule *module, const char *path) {
  return gpu_load_file((Module **)module, path, CALLER);
}
CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *a, void **b,
                           unsigned c, CUlibraryOption *d, void **e, unsigned f) {
  return gpu_load((Module **)library, image, CALLER);
}
CUresult cuLibraryLoadFromFile(CUlibrary *library, const char *path, CUjit_option *a, void **b,
                               unsigned c, CUlibraryOption *d, void **e, unsigned f) {
  return gpu_load_file((Module **)library, path, CALLER);
}
CUresult cuLibraryGetModule(CUmodule *m, CUlibrary library) { return SET(m, (CUmodule)library); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return gpu_find_kernel((Kernel **)function, (Module *)module, name);
}
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name) {
  return gpu_find_kernel((Kernel **)kernel, (Module *)library, name);
}
CUresult cuLibraryGetKernelCount(unsigned *n, CUlibrary l) { return SET(n, ((Module *)l)->kernels); }
CUresult cuLibraryEnumerateKernels(CUkernel *kernels, unsigned count, CUlibrary library) {
  Module *module = (Module *)library;
  int error = 0;
  for (int i = 0; !error && i < (int)count && i < module->kernels; i++) {
    char request[64];
    snprintf(request, sizeof request, "entry %lld %d", module->id, i);
    char *name = gpu_ask_text(request);
    error = gpu_find_kernel((Kernel **)kernels + i, module, name);
    free(name);
  }
  return error;
}
CUresult cuModuleGetFunctionCount(unsigned *n, CUmodule m) { return SET(n, ((Module *)m)->kernels); }
CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned count, CUmodule module) {
  return cuLibraryEnumerateKernels((CUkernel *)functions, count, (CUlibrary)module);
}
CUresult cuKernelGetFunction(CUfunction *f, CUkernel kernel) { return SET(f, (CUfunction)kernel); }
CUresult cuKernelGetName(const char **name, CUkernel k) { return SET(name, gpu_kernel(k)->name); }
CUresult cuFuncGetName(const char **name, CUfunction f) { return SET(name, gpu_kernel(f)->name); }

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  Kernel *kernel = gpu_kernel(function);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return SET(value, kernel->max_threads);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: return SET(value, kernel->shared);
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: return SET(value, kernel->local);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return SET(value, kernel->registers);
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return SET(value, kernel->ptx_version);
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return SET(value, kernel->binary_version);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return SET(value, kernel->max_dynamic_shared);
    default: return SET(value, 0);
  }
}
CUresult cuKernelGetAttribute(int *value, CUfunction_attribute name, CUkernel kernel, CUdevice d) {
  return cuFuncGetAttribute(value, name, (CUfunction)kernel);
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) {
  return gpu_set_kernel_attribute(function, name, value);
}
CUresult cuKernelSetAttribute(CUfunction_attribute name, int value, CUkernel kernel, CUdevice d) {
  return gpu_set_kernel_attribute(kernel, name, value);
}

static Shape configured_shape(const CUlaunchConfig *c) {
  Shape shape = {{c->gridDimX, c->gridDimY, c->gridDimZ},
                 {c->blockDimX, c->blockDimY, c->blockDimZ}, {1, 1, 1}, 0, c->sharedMemBytes};
  for (unsigned i = 0; i < c->numAttrs; i++) {
    if (c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      shape.cooperative = c->attrs[i].value.cooperative;
    if (c->attrs[i].id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      memcpy(shape.cluster, &c->attrs[i].value.clusterDim, sizeof shape.cluster);
  }
  return shape;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void **a,
                        void **b) {
  return gpu_launch(function, &(Shape){{gx, gy, gz}, {bx, by, bz}, {1, 1, 1}, 0, shared}, stream);
}
CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz,
                                   unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                   CUstream stream, void **arguments) {
  return gpu_launch(function, &(Shape){{gx, gy, gz}, {bx, by, bz}, {1, 1, 1}, 1, shared}, stream);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **a, void **b) {
  Shape shape = configured_shape(config);
  return gpu_launch(function, &shape, config->hStream);
}
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared) {
  return SET(blocks, gpu_resident_blocks(function, threads, shared));
}
CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *bytes, CUfunction function, int blocks,
                                                 int threads) {
  return gpu_spare_shared(bytes, function, blocks, threads);
}
CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction f, const CUlaunchConfig *config) {
  Shape shape = configured_shape(config);
  return SET(clusters, gpu_resident_clusters(f, &shape));
}
CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction f, const CUlaunchConfig *config) {
  return SET(size, PORTABLE_CLUSTER_SIZE);
}

/* Refuses what the driver's manual says that the tensor memory accelerator cannot describe. */
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *sizes, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  int valid = rank >= 1 && rank <= 5 && (uintptr_t)address % 16 == 0;
  for (unsigned i = 0; valid && i < rank; i++)
    valid = sizes[i] <= 1ull << 32 && box[i] >= 1 && box[i] <= 256 &&
            (i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < 1ull << 40));
  memset(map, 0, sizeof *map);
  return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
