/* NVML. Its header is not among the locked packages, so the types are spelled out. */
#include "gpu.h"

enum { NVML_INVALID = 2, NVML_NOT_SUPPORTED = 3, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
typedef uintptr_t Device; /* Its index, plus one. */

static int write_text(char *out, unsigned size, const char *text) {
  snprintf(out, size, "%s", text);
  return 0;
}

const char *nvmlErrorString(int error) {
  return error == NVML_NOT_SUPPORTED ? "Not Supported" : error ? "Unknown Error" : "Success";
}
int nvmlSystemGetDriverVersion(char *out, unsigned size) {
  static char *version;
  return write_text(out, size, version ? version : (version = gpu_ask_text("driver")));
}
int nvmlSystemGetCudaDriverVersion(int *version) { return SET(version, gpu_ask("cuda").number[0]); }
int nvmlSystemGetCudaDriverVersion_v2(int *v) { return nvmlSystemGetCudaDriverVersion(v); }

int nvmlDeviceGetCount_v2(unsigned *count) { return SET(count, gpu_count()); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device *device) {
  return index < (unsigned)gpu_count() ? SET(device, index + 1) : NVML_INVALID;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, Device *device) {
  const char *last = strrchr(uuid, '-');
  return last ? nvmlDeviceGetHandleByIndex_v2(strtoul(last + 1, NULL, 16), device) : NVML_INVALID;
}
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, Device *device) {
  const char *first = strchr(bus, ':');
  return first ? SET(device, strtoul(first + 1, NULL, 16)) : NVML_INVALID;
}
int nvmlDeviceGetIndex(Device device, unsigned *index) { return SET(index, device - 1); }
int nvmlDeviceGetName(Device d, char *out, unsigned size) { return write_text(out, size, gpu_name()); }
int nvmlDeviceGetUUID(Device device, char *out, unsigned size) {
  snprintf(out, size, "GPU-00000000-0000-0000-0000-%012x", (unsigned)device - 1);
  return 0;
}
int nvmlDeviceGetCudaComputeCapability(Device device, int *major, int *minor) {
  *major = gpu_attribute(MAJOR);
  return SET(minor, gpu_attribute(MINOR));
}

/* An integrated GPU has no memory of its own to report. */
int nvmlDeviceGetMemoryInfo(Device device, unsigned long long total_free_used[3]) {
  if (gpu_attribute(INTEGRATED)) return NVML_NOT_SUPPORTED;
  Answer answer = gpu_ask("capacity %d", (int)device - 1);
  total_free_used[0] = answer.number[0];
  total_free_used[1] = answer.number[1];
  return SET(total_free_used + 2, answer.number[0] - answer.number[1]);
}

int nvmlDeviceGetComputeRunningProcesses(Device d, unsigned *count, void *p) { return SET(count, 0); }
int nvmlDeviceGetP2PStatus(Device a, Device b, int capability, int *status) {
  enum { P2P_NOT_SUPPORTED = 5 };
  return SET(status, P2P_NOT_SUPPORTED);
}
