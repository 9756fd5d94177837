/* cuDNN's graph interface. A descriptor keeps what it is given, and every graph has one engine. */
#include "gpu.h"
#include <cudnn_graph.h>

typedef struct Value {
  cudnnBackendAttributeName_t name;
  int64_t count;
  struct Value *next;
  char bytes[];
} Value;

static size_t size_of(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN: case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_INT64: case CUDNN_TYPE_DOUBLE: case CUDNN_TYPE_VOID_PTR: case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return 8;
    default: return 4;
  }
}

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return "not supported by the virtual GPU"; }
void cudnnGetLastErrorString(char *text, size_t size) { snprintf(text, size, "%s", ""); }

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
  return SET(value, ((int[]){CUDNN_MAJOR, CUDNN_MINOR, CUDNN_PATCHLEVEL})[part % 3]);
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) { return SET(handle, gpu_handle()); }
cudnnStatus_t cudnnSetStream(cudnnHandle_t h, cudaStream_t s) { return SET((cudaStream_t *)h, s); }
cudnnStatus_t cudnnGetStream(cudnnHandle_t h, cudaStream_t *s) { return SET(s, *(cudaStream_t *)h); }

cudnnStatus_t cudnnGetExecutionPlanWorkspaceSize(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                                 cudnnBackendDescriptor_t tensors, size_t *size) {
  return SET(size, 0);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
  return SET(descriptor, calloc(1, sizeof(Value *)));
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  for (Value *value = descriptor ? *(Value **)descriptor : NULL, *next; value; value = next) {
    next = value->next;
    free(value);
  }
  free(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements) {
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  Value *value = malloc(sizeof *value + count * size_of(type));
  *value = (Value){name, count, *(Value **)descriptor};
  memcpy(value->bytes, elements, count * size_of(type));
  return SET((Value **)descriptor, value);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t *count, void *elements) {
  Value *value = *(Value **)descriptor;
  while (value && value->name != name) value = value->next;
  int is_list = type == CUDNN_TYPE_NUMERICAL_NOTE || type == CUDNN_TYPE_BEHAVIOR_NOTE ||
                name == CUDNN_ATTR_ENGINE_KNOB_INFO || name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
  int64_t found = value ? value->count : !is_list;
  if (count) *count = found;
  if (!elements || type == CUDNN_TYPE_BACKEND_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  size_t size = (found < wanted ? found : wanted) * size_of(type);
  if (value) memcpy(elements, value->bytes, size);
  else memset(elements, 0, size);
  if (size && name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT) *(int64_t *)elements = 1;
  return CUDNN_STATUS_SUCCESS;
}
