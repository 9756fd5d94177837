/* The CUDA runtime: devices, memory, streams and graphs. Its kernels are in cudart_kernels.c. */
#include "cudart.h"

static __thread int last_error;

cudaError_t noted(int error) {
  if (error) last_error = error;
  return error;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }

cudaError_t cudaGetLastError(void) {
  int error = last_error;
  last_error = 0;
  return error;
}

const char *cudaGetErrorString(cudaError_t error) { return gpu_error_text(error, 0); }
const char *cudaGetErrorName(cudaError_t error) { return gpu_error_text(error, 1); }

cudaError_t cudaRuntimeGetVersion(int *version) { return SET(version, CUDART_VERSION); }
cudaError_t cudaDriverGetVersion(int *version) { return SET(version, gpu_ask("cuda").number[0]); }

cudaError_t cudaGetDeviceCount(int *count) {
  *count = 0;
  if (gpu_ask("cuda").number[0] / 1000 < CUDART_VERSION / 1000)
    return noted(cudaErrorInsufficientDriver);
  return SET(count, gpu_count());
}

cudaError_t cudaGetDevice(int *device) { return SET(device, gpu_device); }

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || (device && device != gpu_device && device >= gpu_count()))
    return noted(INVALID_DEVICE);
  return SET(&gpu_device, device);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  return SET(value, gpu_attribute(attribute));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *p, int device) {
  *p = (struct cudaDeviceProp){.pciBusID = device + 1, .uuid.bytes[15] = device};
  snprintf(p->name, sizeof p->name, "%s", gpu_name());
  p->totalGlobalMem = gpu_ask("capacity").number[0];
#define TAKE(field, attribute) p->field = gpu_attribute(cudaDevAttr##attribute)
  TAKE(major, ComputeCapabilityMajor);
  TAKE(minor, ComputeCapabilityMinor);
  TAKE(multiProcessorCount, MultiProcessorCount);
  TAKE(warpSize, WarpSize);
  TAKE(maxThreadsPerBlock, MaxThreadsPerBlock);
  TAKE(maxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor);
  TAKE(maxBlocksPerMultiProcessor, MaxBlocksPerMultiprocessor);
  TAKE(sharedMemPerBlock, MaxSharedMemoryPerBlock);
  TAKE(sharedMemPerBlockOptin, MaxSharedMemoryPerBlockOptin);
  TAKE(sharedMemPerMultiprocessor, MaxSharedMemoryPerMultiprocessor);
  TAKE(reservedSharedMemPerBlock, ReservedSharedMemoryPerBlock);
  TAKE(regsPerBlock, MaxRegistersPerBlock);
  TAKE(regsPerMultiprocessor, MaxRegistersPerMultiprocessor);
  TAKE(totalConstMem, TotalConstantMemory);
  TAKE(memPitch, MaxPitch);
  TAKE(textureAlignment, TextureAlignment);
  TAKE(l2CacheSize, L2CacheSize);
  TAKE(memoryBusWidth, GlobalMemoryBusWidth);
  TAKE(integrated, Integrated);
  TAKE(unifiedAddressing, UnifiedAddressing);
  TAKE(canMapHostMemory, CanMapHostMemory);
  TAKE(concurrentKernels, ConcurrentKernels);
  TAKE(cooperativeLaunch, CooperativeLaunch);
  TAKE(clusterLaunch, ClusterLaunch);
  TAKE(hostRegisterSupported, HostRegisterSupported);
  TAKE(memoryPoolsSupported, MemoryPoolsSupported);
  TAKE(pageableMemoryAccess, PageableMemoryAccess);
  for (int axis = 0; axis < 3; axis++) {
    TAKE(maxThreadsDim[axis], MaxBlockDimX + axis);
    TAKE(maxGridSize[axis], MaxGridDimX + axis);
  }
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer) { return SET(can, 0); }

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device) {
  snprintf(text, size, "0000:%02x:00.0", device + 1);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
  return noted(gpu_allocate(pointer, size, DEVICE_MEMORY));
}
cudaError_t cudaMallocAsync(void **p, size_t size, cudaStream_t s) { return cudaMalloc(p, size); }
cudaError_t cudaMallocHost(void **pointer, size_t size) {
  return noted(gpu_allocate(pointer, size, PINNED_MEMORY));
}
cudaError_t cudaHostAlloc(void **p, size_t size, unsigned f) { return cudaMallocHost(p, size); }
cudaError_t cudaFree(void *pointer) { return noted(gpu_free(pointer)); }
cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream) { return cudaFree(pointer); }
cudaError_t cudaFreeHost(void *pointer) { return cudaFree(pointer); }
cudaError_t cudaMemGetInfo(size_t *free, size_t *total) { return gpu_memory(free, total); }
cudaError_t cudaHostGetDevicePointer(void **p, void *host, unsigned flags) { return SET(p, host); }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *pointer) {
  Region region = gpu_region_of(pointer);
  out->device = region.device;
  out->type = region.kind >= DEVICE_MEMORY  ? cudaMemoryTypeDevice
              : region.kind == PINNED_MEMORY ? cudaMemoryTypeHost
                                             : cudaMemoryTypeUnregistered;
  out->devicePointer = region.kind ? (void *)pointer : NULL;
  out->hostPointer = region.kind < DEVICE_MEMORY ? (void *)pointer : NULL;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) {
  return gpu_copy(to, from, size, NULL);
}
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return gpu_copy(to, from, size, stream);
}
cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream) {
  gpu_enqueue(stream);
  for (size_t row = 0; row < height && height * (to_pitch + width) <= 1 << 17; row++)
    gpu_copy((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width, NULL);
  return cudaSuccess;
}
cudaError_t cudaMemset(void *to, int value, size_t size) { return gpu_fill(to, value, size, NULL); }
cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream) {
  return gpu_fill(to, value, size, stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
  *stream = gpu_handle();
  return SET(&gpu_stream(*stream)->priority, priority);
}
cudaError_t cudaStreamCreate(cudaStream_t *stream) { return SET(stream, gpu_handle()); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *s, unsigned f) { return cudaStreamCreate(s); }
cudaError_t cudaStreamGetPriority(cudaStream_t s, int *p) { return SET(p, gpu_stream(s)->priority); }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  if (least) *least = 0;
  if (greatest) *greatest = -5;
  return cudaSuccess;
}
cudaError_t cudaDeviceSynchronize(void) { return noted(gpu_synchronize(NULL)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return noted(gpu_synchronize(stream)); }
cudaError_t cudaStreamWaitEvent(cudaStream_t s, cudaEvent_t e, unsigned f) { return gpu_wait(s, e); }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) {
  if (!gpu_capture_of(stream)) function(data);
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event) { return SET(event, gpu_handle()); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *e, unsigned f) { return cudaEventCreate(e); }
cudaError_t cudaEventRecord(cudaEvent_t e, cudaStream_t stream) { return gpu_record(e, stream); }
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return gpu_record(event, stream);
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return gpu_synchronize(NULL); }
/* Long, so that a benchmark that repeats until a time is reached stops at once. */
cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t a, cudaEvent_t b) { return SET(ms, 500); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
  return noted(gpu_begin_capture(stream));
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = (cudaGraph_t)gpu_end_capture(stream);
  return *graph ? cudaSuccess : noted(cudaErrorIllegalState);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
  return SET(status, gpu_capture_of(stream) != 0);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
  if (id) *id = gpu_capture_of(stream);
  if (graph) *graph = (cudaGraph_t)gpu_captured_graph();
  if (count) *count = 0;
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
  return nodes ? noted(gpu_missing("a graph's nodes")) : SET(count, ((Graph *)graph)->nodes);
}
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long f) {
  Graph *copy = gpu_handle();
  *copy = *(Graph *)graph;
  *ready = (cudaGraphExec_t)copy;
  return noted(gpu_ask("graph %d %lld 1", gpu_device, copy->nodes).number[0]);
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(ready, graph, flags);
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
  return gpu_ask("graph %d %lld -1", gpu_device, ((Graph *)ready)->nodes).number[0];
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *data, cudaHostFn_t destroy,
                                 unsigned references, unsigned flags) {
  return SET(object, gpu_handle());
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
  *function = gpu_driver_function(name);
  if (result) *result = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
  return cudaSuccess;
}
cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
                                    enum cudaDriverEntryPointQueryResult *result) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, result);
}
