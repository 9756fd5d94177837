import hashlib
import os
import shutil
from dataclasses import replace

import pytest

from archwright.check.doctor import machine, vocabulary
from archwright.check.doctor.compilers import check_cuda_compiler, check_host_compilers
from archwright.check.doctor.cuda_packages import check_cuda_packages, check_nccl
from archwright.check.doctor.engine import check_engine, check_imports
from archwright.check.doctor.packages import check_flashinfer, check_requirements, check_triton
from archwright.check.doctor.ptxas import check_ptxas
from archwright.check.doctor.torch_build import check_torch
from archwright.check.doctor.variables import check_command, check_library_path, check_variables
from archwright.gpu.detect import InstalledGpu
from support.cuda import cuda_tool
from support.installations import OLD_PTXAS, Environment, clear_shell

GB10 = InstalledGpu(0, "NVIDIA GB10", (12, 1), "580.95.05", None)


@pytest.fixture
def env(tmp_path, monkeypatch):
    clear_shell(monkeypatch)
    return Environment(tmp_path / "env")


@pytest.mark.parametrize(
    ("cuda", "codes", "driver", "expected"),
    [
        ("13.0", "sm_120", 580, []),
        (None, None, 580, ["torch-cpu-only"]),
        ("13.0", "sm_90", 580, ["torch-lacks-gpu"]),
        ("13.0", "compute_80", 580, ["torch-ptx-only"]),
        ("13.0", "sm_120", 570, ["driver-too-old-for-torch"]),
        ("13.0", None, 580, ["torch-damaged"]),
    ],
)
def test_torch(env, cuda, codes, driver, expected):
    env.add_torch(cuda, codes)
    assert list(env.findings(check_torch, driver=driver)) == expected


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (["triton==3.8.0"], None),
        (["pytorch-triton==3.8.0+git12ab"], None),
        (["triton==3.9.0"], "triton-mismatch"),
        (["triton==3.8.0", "pytorch-triton==3.5.0"], "triton-doubled"),
        ([], "triton-missing"),
    ],
)
def test_triton_against_the_pin_of_torch(env, installed, expected):
    env.add_torch()
    for pin in installed:
        env.install(pin)
    found = env.findings(check_triton)
    assert list(found) == ([expected] if expected else [])
    assert all(f"{env.python} 'triton~=3.8.0'`" in finding.fix for finding in found.values())


def test_a_cpu_torch_is_one_fault_whose_fix_installs_the_torch_of_the_engine(env):
    env.add_torch(None)
    env.install("vllm==0.26.0", "torch==2.11.0")
    assert "cu130 torch==2.11.0`" in env.findings(check_torch)["torch-cpu-only"].fix
    assert [each.severity for each in env.observe(check_engine)] == ["unchecked"]


def test_an_old_ptxas_fails_for_gb10_alone_and_the_fix_names_one_that_works(env, monkeypatch):
    env.add_triton("3.5.0", ptxas="old")
    good = env.link("nvidia/cu13/bin/ptxas", cuda_tool("ptxas"))
    assert not env.findings(check_ptxas, gpu="h100")
    finding = env.findings(check_ptxas)["ptxas-unfit"]
    assert "Value 'sm_121a' is not defined" in finding.message
    assert finding.fix == f"Run `export TRITON_PTXAS_PATH={good}`."
    monkeypatch.setenv("TRITON_PTXAS_PATH", str(good))
    assert not env.findings(check_ptxas)


def test_a_later_triton_has_its_own_ptxas_and_variable_for_blackwell(env, monkeypatch):
    env.add_triton(ptxas="old", ptxas_blackwell="real")
    assert not env.findings(check_ptxas)
    assert "cannot load" in env.findings(check_ptxas, gpu="b200", driver=570)["ptxas-unfit"].message
    old = str(env.write(env.folder / "old/ptxas", OLD_PTXAS))
    monkeypatch.setenv("TRITON_PTXAS_PATH", old)
    assert "ignores it" in env.findings(check_ptxas)["stale-ptxas-path"].message
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", old)
    assert "unset TRITON_PTXAS_BLACKWELL_PATH" in env.findings(check_ptxas)["ptxas-unfit"].fix
    monkeypatch.setenv("TRITON_PTXAS_BLACKWELL_PATH", str(env.folder / "gone"))
    assert list(env.findings(check_ptxas)) == ["stale-ptxas-path"]


@pytest.mark.parametrize(
    ("packages", "code", "fix"),
    [
        ("cuda-runtime==13.0.96 cuda-nvcc==13.0.88 nvvm==13.0.88 nvjitlink==13.5.79", None, ""),
        (
            "cuda-runtime==13.0.96 cuda-nvcc==13.0.88 nvvm==13.5.79",
            "cuda-packages-skewed",
            " 'nvidia-nvvm==13.0.*'`",
        ),
        ("cuda-runtime==13.2.1 nvjitlink==13.0.88", "cuda-packages-skewed", "nvjitlink==13.2.*"),
        ("cuda-runtime-cu12==12.8.90", "cuda-major", "Reinstall torch"),
        ("cuda-runtime-cu12==12.8.90 cuda-runtime==13.0.96", "cuda-majors-mixed", "Replace"),
        ("nccl-cu12==2.27.3 nccl-cu13==2.30.7", "nccl-doubled", "nccl-cu12 nvidia-nccl-cu13`"),
        ("cudnn-cu12==9.10 cudnn-cu13==9.24", "cuda-package-doubled", "uninstall"),
    ],
)
def test_agreement_among_cuda_packages(env, packages, code, fix):
    env.add_torch()
    for pin in packages.split():
        env.install(f"nvidia-{pin}")
    found = env.findings(check_cuda_packages)
    assert list(found) == ([code] if code else [])
    assert all(fix in finding.fix for finding in found.values())


@pytest.mark.parametrize(
    ("companion", "faulty"),
    [
        ("flashinfer-cubin==0.7.6", False),
        ("flashinfer-cubin==0.6.14", True),
        ("flashinfer-jit-cache==0.7.6+cu130", False),
        ("flashinfer-jit-cache==0.7.6+cu129", True),
    ],
)
def test_flashinfer_companions(env, companion, faulty):
    env.add_torch()
    env.install("flashinfer-python==0.7.6")
    env.install(companion)
    assert bool(env.findings(check_flashinfer)) == faulty


def test_requirements_that_are_missing_unmet_or_doubled(env):
    env.install("vllm==0.35.0", "torch==2.13.0", "Xgrammar>=1", "ray; extra == 'ray'", "bad (((")
    env.add_torch()
    env.install("numpy==2.1")
    env.install("numpy==2.2")
    found = env.findings(check_requirements)
    assert found["requirement-missing"].message.endswith("missing packages: xgrammar>=1.")
    assert "torch==2.13.0 (found 2.14.0)" in found["requirement-unmet"].message
    assert "numpy" in found["package-doubled"].message


def test_a_second_nccl_counts_only_if_it_differs(env, monkeypatch):
    env.add_torch()
    env.write("nvidia/nccl/lib/libnccl.so.2", "2.30")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.folder / "nccl"))
    env.write(env.folder / "nccl/libnccl.so.2", "2.30")
    assert not env.findings(check_nccl)
    env.write(env.folder / "nccl/libnccl.so.2", "2.27.7")
    assert list(env.findings(check_nccl)) == ["nccl-doubled"]


def test_host_compilers_and_python_headers(env, monkeypatch):
    assert not env.findings(check_host_compilers)

    def without_headers(subject):
        installation = replace(subject.installation, include=env.folder / "include")
        return check_host_compilers(replace(subject, installation=installation))

    monkeypatch.setenv("CC", "gcc-99")
    monkeypatch.setenv("CXX", "c++ -nostdinc")
    found = env.findings(without_headers)
    assert list(found) == ["python-headers-missing", "compiler-missing", "compiler-fails"]
    assert "cstdio" in found["compiler-fails"].message


def test_the_cuda_compiler_is_tried_and_its_home_must_be_complete(env, monkeypatch):
    env.add_torch("12.9")
    monkeypatch.setenv("CUDA_HOME", str(env.folder / "cuda"))
    assert list(env.findings(check_cuda_compiler)) == ["nvcc-missing"]
    (env.add_toolkit() / "include/nvrtc.h").unlink()
    monkeypatch.setenv("CC", shutil.which("false"))
    found = env.findings(check_cuda_compiler)
    assert list(found) == ["nvcc-cuda-major", "cuda-home-incomplete", "nvcc-fails"]
    assert "lacks nvrtc.h," in found["cuda-home-incomplete"].message


@pytest.mark.parametrize(
    ("arch_list", "stale"),
    [
        ("12.1a", False),
        ("8.0;12.0f", False),
        ("9.0+PTX", False),
        ("8.9 9.0", True),
        ("12.0a", True),
    ],
)
def test_arch_lists(env, monkeypatch, arch_list, stale):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", arch_list)
    assert list(env.findings(check_variables)) == ["stale-arch-list"] * stale


@pytest.mark.parametrize(
    ("library", "severity"),
    [
        ("other/libcublas.so.13", "warning"),
        ("other/libcudart.so.12", "warning"),
        ("stubs/libcuda.so.1", "error"),
        ("other/libjpeg.so.8", None),
    ],
)
def test_library_path(env, monkeypatch, library, severity):
    env.add_torch()
    own = env.write("nvidia/cu13/lib/libcublas.so.13", "the environment's").parent
    other = env.write(env.folder / library, "another").parent
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{other}:{own}")
    found = [(each.severity, each.fix) for each in env.observe(check_library_path)]
    assert found == [(severity, f"Run `export LD_LIBRARY_PATH={own}`.")] * bool(severity)


@pytest.mark.parametrize("start", ["#!{}\n", "#!/bin/sh\n'''exec' '{}' \"$0\" \"$@\"\n"])
def test_a_vllm_on_path_is_judged_by_the_python_that_it_starts(env, monkeypatch, start):
    env.install("vllm==0.35.0")
    script = env.folder.parent / "elsewhere/vllm"
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    env.write(script, start.format(env.python))
    assert not env.findings(check_command)
    env.write(script, start.format("/opt/old/bin/python3.12"))
    assert list(env.findings(check_command)) == ["vllm-from-elsewhere"]


@pytest.mark.parametrize(("free", "low"), [(64 << 20, True), (8 << 30, False)])
def test_shared_memory(env, monkeypatch, free, low):
    usage = shutil.disk_usage("/")._replace(free=free)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert list(env.findings(machine.check_shared_memory)) == ["shared-memory-low"] * low


def test_the_vocabulary_matters_only_to_releases_that_download_it(env, monkeypatch):
    def severities():
        return [each.severity for each in env.observe(vocabulary.check_vocabulary)]

    monkeypatch.setattr(vocabulary, "SHA256", hashlib.sha256(b"words").hexdigest())
    monkeypatch.setenv("TIKTOKEN_RS_CACHE_DIR", str(env.folder / "cache"))
    env.install("vllm==0.26.0", "oss-harmony")
    assert severities() == []
    env.install("vllm==0.26.0", "openai-harmony>=0.0.3")
    assert severities() == ["warning"]
    env.write(env.folder / "cache/fb374d", "words")
    assert severities() == []
    monkeypatch.setenv("TIKTOKEN_ENCODINGS_BASE", str(env.folder))
    env.write(env.folder / "o200k_base.tiktoken", "wor")
    assert severities() == ["error"]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("import ctypes; ctypes.CDLL('libcudart.so.11.0')", "CUDA major version mismatch"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("import os; os._exit(3)", "status 3"),
    ],
)
def test_an_import_that_crashes_is_diagnosed(env, source, said):
    env.add_torch()
    env.install("vllm==0.35.0")
    env.write("vllm/__init__.py", source)
    message = env.findings(check_imports)["import-fails"].message
    assert message.startswith("Importing vllm fails.")
    assert said in message


def test_a_kernel_is_run_only_beside_a_gpu(env):
    env.add_torch()
    refusal = "CUDA error: no kernel image is available for execution on the device"
    env.write("torch/__init__.py", f"def ones(*_, device): raise RuntimeError({refusal!r})")
    assert not env.findings(check_imports)
    assert list(env.findings(check_imports, installed=[GB10])) == ["kernel-fails"]
