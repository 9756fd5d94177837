"""Kernels from the real nvcc, called through the real runtime's interface on a virtual GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from archwright.binary.fatbin import read_modules
from archwright.core.errors import InputError
from archwright.core.machine import host_cpu
from archwright.environment.probing import Events
from archwright.gpu.catalog import find_driver
from archwright.rehearse import Engine, find_hardware, virtual_gpu
from archwright.rehearse.summary import unchecked_in
from archwright.rehearse.verdict import judge
from support.cuda import Kernels, cuda_library, host_library

SOURCE = r"""
#include <cuda_runtime.h>
__global__ void plain(float* x) { x[threadIdx.x] *= 2; }
__global__ void traps(float* x) { asm("trap;"); }
__global__ void hollow(float* x) {}
__global__ void __launch_bounds__(128) bounded(float* x) { x[threadIdx.x] = 1; }
__global__ void tiled(float* x) {
  __shared__ float tile[1024];
  tile[threadIdx.x] = x[0];
  __syncthreads();
  x[threadIdx.x] = tile[1023 - threadIdx.x];
}
static void (*kernels[])(float*) = {plain, traps, hollow, bounded, tiled};

extern "C" int launch(int kernel, int blocks, int threads, int shared, int opt_in) {
  if (opt_in) cudaFuncSetAttribute(kernels[kernel], cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
  kernels[kernel]<<<blocks, threads, shared>>>(nullptr);
  return cudaGetLastError();
}
extern "C" int allocate(int gib) {
  void* pointer;
  return cudaMalloc(&pointer, size_t(gib) << 30);
}
extern "C" int round_trip(int value) {
  int *pointer, back = 0;
  cudaMalloc(&pointer, 4);
  cudaMemcpy(pointer, &value, 4, cudaMemcpyHostToDevice);
  cudaMemcpy(&back, pointer, 4, cudaMemcpyDeviceToHost);
  return back;
}
extern "C" int shared_limit() {
  cudaDeviceProp properties;
  cudaGetDeviceProperties(&properties, 0);
  return properties.sharedMemPerBlockOptin;
}
extern "C" int static_shared() {
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, tiled);
  return attributes.sharedSizeBytes;
}
extern "C" int resident(int threads, int shared) {
  int blocks;
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, plain, threads, shared);
  return blocks;
}
extern "C" int spare(int blocks) {
  size_t bytes;
  int error = cudaOccupancyAvailableDynamicSMemPerBlock(&bytes, (const void *)plain, blocks, 256);
  return error ? -error : bytes;
}
extern "C" int synchronize_in_capture() {
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  return cudaStreamSynchronize(stream);
}
__device__ int tile_bytes = 4242;
__constant__ int tile_rows = 17;
extern "C" int variables() {
  int bytes, rows;
  cudaMemcpyFromSymbol(&bytes, tile_bytes, 4);
  cudaMemcpyFromSymbol(&rows, tile_rows, 4);
  return bytes + rows;
}
extern "C" int devices() {
  int count;
  int error = cudaGetDeviceCount(&count);
  return error ? -error : count;
}
extern "C" int share_memory() {
  cudaIpcMemHandle_t handle;
  return cudaIpcGetMemHandle(&handle, nullptr);
}
"""  # noqa: E501
PLAIN, TRAPS, HOLLOW, BOUNDED, TILED = range(5)
ENGINE = Engine(Path(sys.prefix), "0", host_cpu(), "tests")


@pytest.fixture
def on_gpu(tmp_path):
    """Evaluate Python expressions on the library `k`; gives their values and the verdict."""

    def run(*calls, code="sm_121a", gpu="gb10", driver=580, ptx=None, change=id):
        library = cuda_library(tmp_path / "kernels.so", Kernels(code, source=SOURCE))
        change(library)
        script = (
            f"import ctypes, json, psutil; k = ctypes.CDLL({str(library)!r});"
            f"print(json.dumps([{', '.join(calls)}]));"
            "from _archwright_probe.rehearse.probes.main import Finished, report;"
            "report(Finished())"
        )
        branch = find_driver(driver).model_copy(update={"ptx": ptx} if ptx else {})
        with virtual_gpu(ENGINE, find_hardware(gpu), branch) as virtual:
            variables = os.environ | virtual.variables
            output = subprocess.check_output([sys.executable, "-c", script], env=variables)
        run.trace = virtual.trace
        return json.loads(output), judge(virtual.trace, virtual.events)

    return run


def launch(kernel, blocks=1, threads=32, shared=0, opt_in=0):
    return f"k.launch({kernel}, {blocks}, {threads}, {shared}, {opt_in})"


def test_native_kernels_run_and_every_launch_is_counted(on_gpu):
    values, judged = on_gpu(*[launch(PLAIN)] * 3, launch(TILED, shared=90_000, opt_in=1))
    assert (values, judged.verdict) == ([0, 0, 0, 0], "runs")
    seen = {k.facts.name: (k.module.state, k.launches) for k in on_gpu.trace.kernels}
    assert seen == {"_Z5plainPf": ("native", 3), "_Z5tiledPf": ("native", 1)}


def test_every_kernel_without_code_is_named_in_one_run(on_gpu):
    _, judged = on_gpu(launch(PLAIN), launch(TILED), gpu="rtx5090")
    assert judged.verdict == "fails"
    assert judged.error.startswith("plain, tiled (2 kernels): no kernel image")
    assert "kernels.so has only sm_121a" in judged.error


@pytest.mark.parametrize(("ptx", "verdict"), [((9, 0), "runs"), ((8, 8), "fails")])
def test_ptx_needs_a_driver_that_knows_its_version(on_gpu, ptx, verdict):
    _, judged = on_gpu(launch(PLAIN), code="compute_90", ptx=ptx)
    assert judged.verdict == verdict
    assert ("unsupported toolchain" in (judged.error or "")) == (verdict == "fails")


@pytest.mark.parametrize("code", ["sm_121a", "compute_90"])
def test_kernels_that_only_trap_fail_by_name_and_empty_ones_are_named(on_gpu, code):
    _, judged = on_gpu(launch(PLAIN), launch(TRAPS), launch(HOLLOW), code=code)
    assert judged.verdict == "fails"
    assert judged.error.startswith("traps: its body is only a trap")
    assert [fault.kernel for fault in judged.faults] == ["_Z5trapsPf"]
    assert "Whether hollow is meant" in " ".join(unchecked_in(on_gpu.trace, Events(), [], False))


def test_a_module_that_was_removed_fails_by_name(on_gpu):
    def empty_the_module(library):
        data = bytearray(library.read_bytes())
        module = next(each for each in read_modules(library) if each.images)
        data[module.offset + 8 : module.offset + module.size] = bytes(module.size - 8)
        library.write_bytes(data)

    _, judged = on_gpu(launch(TILED), change=empty_the_module)
    assert judged.verdict == "fails"
    assert judged.error.startswith("tiled: no kernel image")
    assert "kernels.so has no code at all" in judged.error


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (launch(TILED, shared=98_304, opt_in=1), "102,400 bytes of shared memory, and the limit"),
        (launch(PLAIN, shared=50_000), "uses 50,000 bytes of shared memory but asked for 49,152"),
        (launch(BOUNDED, threads=256), "256 threads, and this kernel's limit is 128"),
        (launch(PLAIN, threads=2048), "its block is (2048, 1, 1)"),
    ],
)
def test_a_launch_past_a_limit_is_refused_as_cuda_would(on_gpu, call, reason):
    values, judged = on_gpu(call)
    assert (values, judged.verdict) == ([1], "fails")
    assert reason in judged.error


def test_the_same_launch_fits_a_gpu_with_more_shared_memory(on_gpu):
    values, judged = on_gpu(launch(TILED, shared=98_304, opt_in=1), code="compute_90", gpu="b200")
    assert (values, judged.verdict) == ([0], "runs")


@pytest.mark.parametrize(
    ("call", "reason"),
    [("k.share_memory()", "cudaIpcGetMemHandle"), (launch(PLAIN, blocks=0), "no kernel had")],
)
def test_what_the_stand_ins_cannot_do_is_unknown_whatever_follows(on_gpu, call, reason):
    _, judged = on_gpu(launch(TILED), call, launch(TRAPS))
    assert judged.verdict == "unknown"
    assert reason in judged.error


@pytest.mark.parametrize(
    ("name", "verdict"), [("libnvrtc.so.13", "runs"), ("libstatic.so", "unknown")]
)
def test_only_a_compiler_may_ask_for_the_drivers_private_tables(on_gpu, tmp_path, name, verdict):
    """torch compiles operators such as exp2 with NVRTC, and --fast reaches one for NVFP4."""
    source = """extern "C" int cuGetExportTable(void*, void*);
    extern "C" int ask() { return cuGetExportTable(0, 0) == 801; }"""
    asking = f"ctypes.CDLL({str(host_library(tmp_path / name, source))!r}).ask()"
    values, result = on_gpu(asking, f"k.launch({PLAIN}, 1, 32, 0, 0)")
    assert (values, result.verdict) == ([1, 0], verdict)


def test_an_engine_that_launches_nothing_has_not_been_shown_to_run(on_gpu):
    assert on_gpu("k.devices()")[1].verdict == "unknown"


def test_facts_of_the_gpu_and_of_kernels(on_gpu):
    calls = ("k.shared_limit()", "k.static_shared()", "k.resident(256, 0)", "k.resident(32, 40000)")
    values, _ = on_gpu(*calls, "k.round_trip(41)", "k.synchronize_in_capture()", "k.variables()")
    assert values == [101_376, 4096, 6, 2, 41, 900, 4259]


def test_the_shared_memory_that_is_left_for_each_resident_block(on_gpu):
    """The rule is an H100's: an even share in steps of 128, up to what the kernel may use."""
    values, _ = on_gpu(*(f"k.spare({blocks})" for blocks in (0, 1, 3, 6, 7)))
    assert values == [-1, 49_152, 34_048, 17_024, -1]


def test_an_integrated_gpu_takes_its_own_machines_memory(on_gpu):
    free = "psutil.virtual_memory().available >> 30"
    values, _ = on_gpu(free, "k.allocate(100)", free, "k.allocate(20)")
    assert values == [111, 0, 11, 2]


def test_a_card_has_its_own_memory(on_gpu):
    assert on_gpu("k.allocate(20)", gpu="RTX 5090")[0] == [0]
    assert on_gpu("k.allocate(20)", gpu="RTX 5080")[0] == [2]


def test_a_driver_that_is_too_old_for_the_runtime_or_the_gpu(on_gpu):
    assert on_gpu("k.devices()", gpu="rtx5090", driver=570)[0] == [-35]
    with pytest.raises(InputError, match="needs driver 580 or later"):
        on_gpu(driver=570)


def test_the_driver_and_nvml_are_ours_whatever_the_machine_has(on_gpu):
    names = "['libcuda.so', 'libcuda.so.1', 'libnvidia-ml.so.1', 'libcudart.so.13']"
    mapped = "[line.split()[-1] for line in open('/proc/self/maps') if '/libcuda' in line]"
    values, _ = on_gpu(f"[bool(ctypes.CDLL(name)) for name in {names}]", mapped)
    assert {Path(path).parent.parent.name for path in values[1]} == {"stand-ins"}
