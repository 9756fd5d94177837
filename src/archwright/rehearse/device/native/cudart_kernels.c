/* The CUDA runtime's kernels: what nvcc's generated code calls, and the launch functions. */
#include "cudart.h"

void **__cudaRegisterFatBinary(void *wrapper) {
  Module *module = calloc(1, sizeof *module);
  module->image = module->caller = wrapper;
  return (void **)module;
}

void __cudaRegisterFunction(void **module, const char *stub, char *unused, const char *name) {
  gpu_register(stub, (Module *)module, name);
}

typedef struct Variable {
  const void *symbol;
  Module *module;
  const char *name;
  size_t size;
  char *bytes;
  struct Variable *next;
} Variable;
static Variable *variables;

void __cudaRegisterVar(void **module, char *symbol, char *unused, const char *name, int external,
                       size_t size) {
  Variable *variable = malloc(sizeof *variable);
  *variable = (Variable){symbol, (Module *)module, name, size, NULL, variables};
  variables = variable;
}

cudaError_t cudaGetSymbolAddress(void **address, const void *symbol) {
  Variable *found = variables;
  while (found && found->symbol != symbol) found = found->next;
  if (!found) return noted(cudaErrorInvalidSymbol);
  if (!found->bytes) found->bytes = gpu_variable(found->module, found->name, found->size);
  return SET(address, found->bytes);
}

cudaError_t cudaMemcpyFromSymbol(void *to, const void *symbol, size_t size, size_t offset,
                                 enum cudaMemcpyKind kind) {
  void *from;
  return cudaGetSymbolAddress(&from, symbol) ?: gpu_copy(to, (char *)from + offset, size, NULL);
}

cudaError_t cudaMemcpyToSymbol(const void *symbol, const void *from, size_t size, size_t offset,
                               enum cudaMemcpyKind kind) {
  void *to;
  return cudaGetSymbolAddress(&to, symbol) ?: gpu_copy((char *)to + offset, from, size, NULL);
}

cudaError_t cudaMemcpyToSymbolAsync(const void *symbol, const void *from, size_t size,
                                    size_t offset, enum cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}

/* Arguments of one launch may hold another launch, so the configurations form a stack. */
typedef struct { dim3 grid, block; size_t shared; void *stream; } Configuration;
static __thread Configuration pushed[16];
static __thread unsigned depth;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
  pushed[depth++ % 16] = (Configuration){grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
  Configuration top = pushed[--depth % 16];
  *grid = top.grid, *block = top.block, *shared = top.shared, *stream = top.stream;
  return cudaSuccess;
}

cudaError_t cudaGetKernel(cudaKernel_t *kernel, const void *stub) {
  return SET(kernel, (cudaKernel_t)stub);
}
cudaError_t __cudaGetKernel(cudaKernel_t *k, const void *stub) { return cudaGetKernel(k, stub); }
cudaError_t cudaGetFuncBySymbol(cudaFunction_t *function, const void *stub) {
  return SET(function, (cudaFunction_t)stub);
}

static Shape shape_of(dim3 grid, dim3 block, size_t shared) {
  return (Shape){{grid.x, grid.y, grid.z}, {block.x, block.y, block.z}, {1, 1, 1}, 0, shared};
}

static Shape configured_shape(const cudaLaunchConfig_t *config) {
  Shape shape = shape_of(config->gridDim, config->blockDim, config->dynamicSmemBytes);
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const cudaLaunchAttribute *attribute = config->attrs + i;
    if (attribute->id == cudaLaunchAttributeCooperative)
      shape.cooperative = attribute->val.cooperative;
    if (attribute->id == cudaLaunchAttributeClusterDimension)
      memcpy(shape.cluster, &attribute->val.clusterDim, sizeof shape.cluster);
  }
  return shape;
}

cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **arguments,
                             size_t shared, cudaStream_t stream) {
  Shape shape = shape_of(grid, block, shared);
  return noted(gpu_launch(function, &shape, stream));
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void *function, dim3 grid, dim3 block,
                                        void **arguments, size_t shared, cudaStream_t stream) {
  Shape shape = shape_of(grid, block, shared);
  shape.cooperative = 1;
  return noted(gpu_launch(function, &shape, stream));
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *config, const void *function, void **a) {
  Shape shape = configured_shape(config);
  return noted(gpu_launch(function, &shape, config->stream));
}

cudaError_t cudaFuncSetAttribute(const void *function, enum cudaFuncAttribute name, int value) {
  return noted(gpu_set_kernel_attribute(function, name, value));
}

cudaError_t cudaKernelSetAttributeForDevice(cudaKernel_t kernel, enum cudaFuncAttribute name,
                                            int value, int device) {
  return cudaFuncSetAttribute(kernel, name, value);
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *function) {
  Kernel *kernel = gpu_kernel(function);
  out->sharedSizeBytes = kernel->shared;
  out->constSizeBytes = 0;
  out->localSizeBytes = kernel->local;
  out->maxThreadsPerBlock = kernel->max_threads;
  out->numRegs = kernel->registers;
  out->ptxVersion = kernel->ptx_version;
  out->binaryVersion = kernel->binary_version;
  out->maxDynamicSharedSizeBytes = kernel->max_dynamic_shared;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *function,
                                                          int threads, size_t shared) {
  return SET(blocks, gpu_resident_blocks(function, threads, shared));
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int threads, size_t shared, unsigned flags) {
  return SET(blocks, gpu_resident_blocks(function, threads, shared));
}

cudaError_t cudaOccupancyAvailableDynamicSMemPerBlock(size_t *bytes, const void *function,
                                                      int blocks, int threads) {
  return noted(gpu_spare_shared(bytes, function, blocks, threads));
}

cudaError_t cudaOccupancyMaxActiveClusters(int *clusters, const void *function,
                                           const cudaLaunchConfig_t *config) {
  Shape shape = configured_shape(config);
  return SET(clusters, gpu_resident_clusters(function, &shape));
}

cudaError_t cudaOccupancyMaxPotentialClusterSize(int *size, const void *function,
                                                 const cudaLaunchConfig_t *config) {
  return SET(size, PORTABLE_CLUSTER_SIZE);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t *library, const void *image, enum cudaJitOption *a,
                                void **b, unsigned c, enum cudaLibraryOption *d, void **e,
                                unsigned f) {
  return noted(gpu_load((Module **)library, image, CALLER));
}

cudaError_t cudaLibraryLoadFromFile(cudaLibrary_t *library, const char *path, enum cudaJitOption *a,
                                    void **b, unsigned c, enum cudaLibraryOption *d, void **e,
                                    unsigned f) {
  return noted(gpu_load_file((Module **)library, path, CALLER));
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t *kernel, cudaLibrary_t library, const char *name) {
  return noted(gpu_find_kernel((Kernel **)kernel, (Module *)library, name));
}
