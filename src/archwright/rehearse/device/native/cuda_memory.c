/* The driver's memory, with the virtual memory calls that vLLM's KV cache grows by. */
#include "gpu.h"
#include <cuda.h>
#include <pthread.h>

CUresult cuMemAlloc(CUdeviceptr *p, size_t n) { return gpu_allocate((void **)p, n, DEVICE_MEMORY); }
CUresult cuMemFree(CUdeviceptr pointer) { return gpu_free((void *)pointer); }
CUresult cuMemGetInfo(size_t *free, size_t *total) { return gpu_memory(free, total); }
CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return gpu_copy((void *)to, (void *)from, size, stream);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return gpu_copy((void *)to, from, size, stream);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return gpu_copy(to, (void *)from, size, stream);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return cuMemcpyHtoDAsync(to, from, size, NULL);
}
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  return cuMemcpyDtoHAsync(to, from, size, NULL);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  return gpu_fill((void *)to, value, size, stream);
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr pointer) {
  Region region = gpu_region_of((void *)pointer);
  if (start) *start = (CUdeviceptr)region.start;
  if (size) *size = region.size;
  return region.kind ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr pointer) {
  Region region = gpu_region_of((void *)pointer);
  if (!region.kind) return CUDA_ERROR_INVALID_VALUE;
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return SET((CUdeviceptr *)out, pointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return SET((int *)out, region.device);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return SET((char **)out, region.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return SET((size_t *)out, region.size);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
      return SET((int *)out, region.kind == PINNED_MEMORY ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
    default: return gpu_missing("a pointer attribute");
  }
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **out,
                                CUdeviceptr pointer) {
  for (unsigned i = 0; i < count; i++) cuPointerGetAttribute(out[i], attributes[i], pointer);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  return SET(size, 2 << 20);
}
CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return gpu_allocate((void **)pointer, size, RESERVED_MEMORY);
}
CUresult cuMemAddressFree(CUdeviceptr pointer, size_t size) { return gpu_free((void *)pointer); }

/* Physical memory is in use until it has been both released and unmapped. */
typedef struct { size_t size; int device, users; } Physical;
typedef struct Mapping { CUdeviceptr start; Physical *physical; struct Mapping *next; } Mapping;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Mapping *mappings;

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  int device = properties->location.id;
  size_t charged = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE ? size : 0;
  if (gpu_ask("allocate %d %zu", device, charged).number[0]) return CUDA_ERROR_OUT_OF_MEMORY;
  Physical *physical = malloc(sizeof *physical);
  *physical = (Physical){charged, device, 1};
  return SET(handle, (uintptr_t)physical);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  Physical *physical = (Physical *)handle;
  if (__atomic_sub_fetch(&physical->users, 1, __ATOMIC_ACQ_REL)) return CUDA_SUCCESS;
  gpu_tell("released %d %zu", physical->device, physical->size);
  free(physical);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  Mapping *mapping = malloc(sizeof *mapping);
  __atomic_add_fetch(&((Physical *)handle)->users, 1, __ATOMIC_ACQ_REL);
  pthread_mutex_lock(&lock);
  *mapping = (Mapping){start, (Physical *)handle, mappings};
  mappings = mapping;
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr start, size_t size) {
  pthread_mutex_lock(&lock);
  for (Mapping **link = &mappings; *link;) {
    Mapping *mapping = *link;
    if (mapping->start - start < size) {
      cuMemRelease((uintptr_t)mapping->physical);
      *link = mapping->next;
      free(mapping);
    } else {
      link = &mapping->next;
    }
  }
  pthread_mutex_unlock(&lock);
  return CUDA_SUCCESS;
}
