"""Small but real virtual environments, with stand-ins for torch, Triton and vLLM."""

import os
import sys
import time
import venv
from pathlib import Path

from archwright.check.doctor.installation import describe
from archwright.check.doctor.subject import CheckContext
from archwright.core.findings import Finding
from archwright.gpu.catalog import find_driver, find_gpu
from support.cuda import Kernels, cuda_home, cuda_library, cuda_tool

OLD_PTXAS = """#!/bin/sh
[ "$1" = --version ] && echo "Cuda compilation tools, release 12.8, V12.8.93" && exit
[ "$1" = --gpu-name=sm_90a ] && exit
echo "ptxas fatal   : Value '${1#*=}' is not defined for option 'gpu-name'" >&2
exit 255
"""


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder = Path(folder)
        self.python = self.folder / "bin/python"
        self.site = self.folder / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"

    def install(self, pin, *requires):
        name, version = pin.split("==")
        info = self.site / f"{name.replace('-', '_')}-{version}.dist-info"
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
        self.write(info / "METADATA", "\n".join(["Metadata-Version: 2.1", *lines, ""]))
        return info

    def write(self, path, text=""):
        """Below site-packages, unless the path is absolute. Scripts become executable."""
        path = self.site / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)
        return path

    def link(self, path, target):
        (self.site / path).parent.mkdir(parents=True, exist_ok=True)
        (self.site / path).symlink_to(target)
        return self.site / path

    def add_torch(self, cuda="13.0", codes=None):
        self.install("torch==2.14.0", "triton~=3.8.0; platform_system == 'Linux'")
        self.write("torch/__init__.py")
        self.write("torch/version.py", f"cuda: 'str | None' = {cuda!r}\n")
        if codes:
            (self.site / "torch/lib").mkdir()
            cuda_library(self.site / "torch/lib/libtorch_cuda.so", Kernels(codes))

    def add_triton(self, version="3.8.0", **assemblers):
        """Each assembler is `real` or `old`."""
        self.install(f"triton=={version}")
        for name, kind in assemblers.items():
            path = f"triton/backends/nvidia/bin/{name.replace('_', '-')}"
            self.link(path, cuda_tool("ptxas")) if kind == "real" else self.write(path, OLD_PTXAS)

    def add_toolkit(self):
        """The tests' real nvcc, in a CUDA home that has empty files for what that lacks."""
        home = self.folder / "cuda"
        self.link(home / "bin", cuda_home() / "bin")
        for name in ("cuda_runtime.h", "cublasLt.h", "curand_kernel.h", "nvrtc.h"):
            self.write(home / "include" / name)
        self.write(home / "lib64/libcudart.so")
        return home

    def observe(self, check, gpu="gb10", driver=580, installed=()):
        scratch = self.folder / "scratch"
        scratch.mkdir(exist_ok=True)
        subject = CheckContext(
            describe(self.python, 300),
            gpu and find_gpu(gpu),
            driver and find_driver(driver),
            tuple(installed),
            scratch,
            time.monotonic() + 300,
        )
        return list(check(subject))

    def findings(self, check, **machine):
        """What one check finds, by code."""
        found = self.observe(check, **machine)
        return {each.code: each for each in found if isinstance(each, Finding)}


def clear_shell(monkeypatch):
    """Take away the settings of this machine that doctor would judge."""
    for name in list(os.environ):
        stale = name.startswith(("CUDA_", "TRITON_", "TORCH_", "LD_", "VLLM_", "TIKTOKEN_"))
        if stale or name in ("CC", "CXX", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
            monkeypatch.delenv(name)
