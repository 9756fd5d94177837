"""Detection through the real bindings, with small libraries in place of the driver's."""

import pytest

from archwright.gpu import detect
from archwright.gpu.detect import all_installed_gpus, detect_gpus
from support.cuda import host_library

# The bus has an L4, a GB10 and an H100 with one MIG instance. CUDA puts the fastest first.
COMMON = r"""
#include <cstdio>
#include <cstdlib>
#include <cstring>
static const char* names[] = {"NVIDIA L4", "NVIDIA GB10", "NVIDIA H100 80GB HBM3"};
static int majors[] = {8, 12, 9}, minors[] = {9, 1, 0}, firsts[] = {0xaa, 0xab, 0xcc, 0xdd};
static long sizes[] = {24, 128, 80, 10};
#define SET(place, value) { *place = value; return 0; }
"""
NVML = r"""extern "C" {
int nvmlInitWithFlags(int) { return 0; }
int nvmlSystemGetDriverVersion(char* out, int) { strcpy(out, "570.86.15"); return 0; }
int nvmlDeviceGetCount_v2(int* count) SET(count, 3)
int nvmlDeviceGetHandleByIndex_v2(int index, long* handle) SET(handle, index + 1)
int nvmlDeviceGetName(long h, char* out, int) { strcpy(out, names[h - 1]); return 0; }
int nvmlDeviceGetCudaComputeCapability(long h, int* major, int* minor) {
  *major = majors[h - 1]; SET(minor, minors[h - 1])
}
int nvmlDeviceGetUUID(long h, char* out, int) {
  sprintf(out, "%s-%02x000000-0000-0000-0000-000000000000", h > 3 ? "MIG" : "GPU", firsts[h - 1]);
  return 0;
}
int nvmlDeviceGetMemoryInfo(long h, long* total) { if (h == 2) return 3; SET(total, sizes[h - 1]) }
int nvmlDeviceGetMaxMigDeviceCount(long h, int* count) SET(count, h == 3 ? 7 : 0)
int nvmlDeviceGetMigDeviceHandleByIndex(long, int slot, long* h) { if (slot) return 6; SET(h, 4) }
}"""
CUDA = r"""extern "C" {
static int setting(const char* name, int or_) { return getenv(name) ? atoi(getenv(name)) : or_; }
int cuDriverGetVersion(int* version) SET(version, setting("VERSION", 12080))
int cuInit(unsigned) { if (getenv("CRASH")) _Exit(1); return setting("STATUS", 0); }
int cuDeviceGetCount(int* count) SET(count, getenv("CUDA_VISIBLE_DEVICES") ? 0 : 3)
int cuDeviceGet(int* d, int index) SET(d, getenv("CUDA_DEVICE_ORDER") ? index : 2 - index)
int cuDeviceGetName(char* name, int, int d) { strcpy(name, names[d]); return 0; }
int cuDeviceGetUuid(char* id, int d) SET(id, firsts[d])
int cuDeviceTotalMem_v2(long* size, int d) SET(size, sizes[d])
int cuDeviceGetAttribute(int* x, int which, int d)
  SET(x, which == 75 ? majors[d] : which == 76 ? minors[d] : d == 1)
}"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    host_library(folder / "nvml/libnvidia-ml.so.1", COMMON + NVML)
    host_library(folder / "cuda/libcuda.so.1", COMMON + CUDA)
    return folder


@pytest.fixture(autouse=True)
def _machine(libraries, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{libraries}/nvml:{libraries}/cuda")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)


def summary(gpus):
    return [(each.index, each.gpu.id, each.memory_bytes) for each in gpus]


def test_gpus_come_in_cudas_order_and_keep_nvidia_smis_numbers(monkeypatch):
    on_the_bus = [(0, "sm_89", 24), (1, "gb10", None), (2, "h100", 80)]
    assert summary(detect_gpus()) == on_the_bus[::-1]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert summary(detect_gpus()) == on_the_bus
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert summary(all_installed_gpus()) == on_the_bus


def test_cuda_visible_devices_chooses_and_orders(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    answer = detect._ask_driver()
    monkeypatch.setattr(detect, "_ask_driver", lambda: answer)
    for chosen, sizes in {
        "0": [80],
        "2, 0": [24, 80],
        "2,": [24],
        "0,-1,2": [80],
        "0,3,2": [80],
        "0,0": [],
        "": [],
        "-1": [],
        "NoDevFiles": [],
        "GPU-aa000000-0000-0000-0000-000000000000": [24],
        "GPU-CC,GPU-aa": [80, 24],
        "GPU-a": [],
        "MIG-dd": [10],
    }.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
        assert [gpu.memory_bytes for gpu in detect_gpus()] == sizes, chosen


@pytest.mark.parametrize(
    ("variables", "branch"),
    [({}, 595), ({"VERSION": "12080"}, 570), ({"STATUS": "804"}, 570), ({"CRASH": "1"}, 570)],
)
def test_forward_compatibility_counts_if_it_works(monkeypatch, variables, branch):
    for name, value in {"VERSION": "13020", **variables}.items():
        monkeypatch.setenv(name, value)
    gpu = detect_gpus()[0]
    assert (gpu.driver, gpu.loaded_driver.branch) == ("570.86.15", branch)


def test_cuda_alone_is_enough_and_without_it_there_is_no_gpu(libraries, tmp_path, monkeypatch):
    host_library(tmp_path / "libnvidia-ml.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}:{libraries}/cuda")
    monkeypatch.setenv("VERSION", "13000")
    gpu = detect_gpus()[1]
    assert (gpu.gpu.id, gpu.loaded_driver.branch, gpu.memory_bytes) == ("gb10", 580, None)
    monkeypatch.setenv("STATUS", "100")
    assert detect_gpus() == []
