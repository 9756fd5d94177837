/* NCCL. Nothing is sent: each rank's result is made of its own input. */
#include "gpu.h"
#include <nccl.h>

struct ncclComm { int rank, count, device; };

static size_t size_of(ncclDataType_t type) {
  switch (type) {
    case ncclInt64: case ncclUint64: case ncclFloat64: return 8;
    case ncclInt32: case ncclUint32: case ncclFloat32: return 4;
    default: return type == ncclFloat16 || type == ncclFloat64 + 1 /* bfloat16 */ ? 2 : 1;
  }
}

ncclResult_t ncclGetVersion(int *version) { return SET(version, NCCL_VERSION_CODE); }
const char *ncclGetErrorString(ncclResult_t result) { return "not supported by the virtual GPU"; }
const char *ncclGetLastError(ncclComm_t comm) { return ""; }
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) { return SET(id, (ncclUniqueId){{1}}); }

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int count, ncclUniqueId id, int rank) {
  *comm = gpu_handle();
  return SET(*comm, ((struct ncclComm){rank, count, gpu_device}));
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int count, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  return ncclCommInitRank(comm, count, id, rank);
}
ncclResult_t ncclCommCount(const ncclComm_t comm, int *count) { return SET(count, comm->count); }
ncclResult_t ncclCommUserRank(const ncclComm_t comm, int *rank) { return SET(rank, comm->rank); }
ncclResult_t ncclCommCuDevice(const ncclComm_t comm, int *d) { return SET(d, comm->device); }
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *e) { return SET(e, ncclSuccess); }
ncclResult_t ncclMemAlloc(void **p, size_t size) { return !!gpu_allocate(p, size, DEVICE_MEMORY); }
ncclResult_t ncclMemFree(void *pointer) { return !!gpu_free(pointer); }

ncclResult_t ncclAllReduce(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  gpu_tell("library NCCL");
  return gpu_copy(to, from, count * size_of(type), stream);
}
ncclResult_t ncclReduceScatter(const void *from, void *to, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  return ncclAllReduce(from, to, count, type, operation, comm, stream);
}
ncclResult_t ncclAllGather(const void *from, void *to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  size_t size = count * size_of(type);
  for (int rank = 0; rank < comm->count; rank++)
    ncclAllReduce(from, (char *)to + rank * size, count, type, ncclSum, comm, stream);
  return ncclSuccess;
}
