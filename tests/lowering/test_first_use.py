"""What compiles for 12.x in a mirrored environment gets lowered code for Hopper."""

import subprocess

import pytest

from archwright.binary.fatbin import read_modules
from archwright.gpu.target import choose_target
from archwright.lowering.environment import lower_at_first_use, mirror, show_as
from support.cuda import host_library
from support.hopper import kernel
from support.locked import locked_environment

LOWERABLE, WITH_NO_RULE = "add.rn.f32x2 w0, w1, w2;", "cvt.rn.f16x2.e2m3x2 o0, h0;"
SOURCE = '__global__ void twice(long* x) { asm("add.rn.f32x2 %0, %0, %0;" : "+l"(*x)); }'
NVRTC = """#include <string.h>
extern "C" {
int nvrtcGetPTXSize(char* program, size_t* size) { *size = strlen(program) + 1; return 0; }
int nvrtcGetPTX(char* program, char* text) { strcpy(text, program); return 0; }
int nvrtcGetCUBINSize(char*, size_t* size) { *size = 4; return 0; }
int nvrtcGetCUBIN(char*, char* code) { strcpy(code, "own"); return 0; }
}"""
ASK_NVRTC = """
import ctypes, sys
nvrtc, program, size = ctypes.CDLL(sys.argv[1]), open("a.ptx", "rb").read(), ctypes.c_size_t()
if status := nvrtc.nvrtcGetCUBINSize(program, ctypes.byref(size)):
    sys.exit(status)
nvrtc.nvrtcGetCUBIN(program, code := ctypes.create_string_buffer(size.value))
open("a.o", "wb").write(code.raw)
"""


class Mirror:
    def __init__(self, folder):
        self.folder, self.base = folder, locked_environment(folder / "base")
        (folder / "prepared/packages/vllm").mkdir(parents=True)
        (folder / "prepared/packages/vllm/__init__.py").write_text("lowered = True")
        self.runtime = mirror(self.base, folder / "prepared", folder / "mir ror")
        self.variables = {"PATH": "/usr/bin:/bin"}
        self.variables |= show_as(choose_target("gb10"), self.runtime, {})
        self.variables |= lower_at_first_use(self.runtime, self.base, folder / "code", ["shipped"])

    def run(self, *argv):
        options = {"capture_output": True, "text": True, "errors": "replace"}
        return subprocess.run(argv, cwd=self.folder, env=self.variables, **options)

    @property
    def kernels(self):
        return (self.runtime.folder / "kernels.txt").read_text().split()

    def assemble(self, how, ptx):
        (self.folder / "a.ptx").write_text(ptx)
        if how == "triton":
            ptxas = self.variables["TRITON_PTXAS_BLACKWELL_PATH"]
            return self.run(ptxas, "--gpu-name=sm_121a", "a.ptx", "-o", "a.o")
        library = host_library(
            self.folder / "libnvrtc.so.13", NVRTC, flags=["-Wl,-soname,libnvrtc.so.13"]
        )
        return self.run(self.runtime.python, "-c", ASK_NVRTC, library)


@pytest.fixture
def mirrored(tmp_path):
    return Mirror(tmp_path)


def test_the_mirror_has_the_prepared_engine_and_leaves_its_base_alone(mirrored):
    script = "import torch, vllm; print(vllm.lowered)"
    assert mirrored.run(mirrored.runtime.python, "-I", "-c", script).stdout == "True\n"
    assert "has no attribute" in mirrored.run(mirrored.base.python, "-c", script).stderr
    assert not list(mirrored.runtime.site.glob("vllm-*"))


@pytest.mark.parametrize("how", ["triton", "nvrtc"])
def test_an_assembler_lowers(mirrored, how):
    assert mirrored.assemble(how, "\n" + kernel(LOWERABLE)).returncode == 0
    assert b"-arch sm_90a" in (mirrored.folder / "a.o").read_bytes()
    assert mirrored.kernels == ["shipped", "test"]


@pytest.mark.parametrize("how", ["triton", "nvrtc"])
def test_an_assembler_names_an_instruction_with_no_rule(mirrored, how):
    done = mirrored.assemble(how, "\n" + kernel(WITH_NO_RULE))
    assert (done.returncode != 0, mirrored.kernels) == (True, ["shipped"])
    assert "no rule lowers cvt.rn.f16x2.e2m3x2" in done.stderr


def test_what_nvrtc_compiles_for_hopper_is_left_alone(mirrored):
    assert mirrored.assemble("nvrtc", ".version 9.0\n.target sm_90a\n").returncode == 0
    assert (mirrored.folder / "a.o").read_bytes() == b"own\0"


def test_nvcc_lowers(mirrored):
    folder = mirrored.folder
    (folder / "a.cu").write_text(SOURCE)
    code = "-gencode=arch=compute_121a,code=sm_121a"
    done = mirrored.run(mirrored.runtime.cuda_home / "bin/nvcc", code, "-c", "a.cu")
    assert done.returncode == 0, done.stderr
    assert [image.arch.sm for image in read_modules(folder / "a.o")[0].images] == ["sm_90a"]
    assert "_Z5twicePl" in mirrored.kernels


def test_flashinfers_tensor_maps_have_room_for_hoppers_multiprocessors(mirrored):
    (mirrored.folder / "flashinfer").mkdir()
    (mirrored.folder / "flashinfer/utils.py").write_text("_get_cache_buf = lambda n, size, d: size")
    script = """from flashinfer.utils import _get_cache_buf as get
print(get("gdn_prefill_tensormaps", 48 * 128, 0) >= 132 * 128, get("other", 48, 0))"""
    assert mirrored.run(mirrored.runtime.python, "-c", script).stdout == "True 48\n"


def test_nvml_shows_the_other_gpu(mirrored):
    script = """if True:
        import ctypes
        nvml, name = ctypes.CDLL(None), ctypes.create_string_buffer(64)
        major, minor = ctypes.c_int(), ctypes.c_int()
        nvml.nvmlDeviceGetCudaComputeCapability(None, ctypes.byref(major), ctypes.byref(minor))
        nvml.nvmlDeviceGetName(None, name, 64)
        print(name.value.decode(), major.value, minor.value)"""
    assert mirrored.run(mirrored.runtime.python, "-c", script).stdout == "NVIDIA GB10 12 1\n"
