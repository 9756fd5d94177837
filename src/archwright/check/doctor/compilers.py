"""What compiling at first use needs, tried by compiling."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from archwright.check.diagnose import diagnose_text
from archwright.check.doctor.installation import release
from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding

_HEADERS = ("cuda_runtime.h", "cublasLt.h", "curand_kernel.h", "nvrtc.h")
_SUPPLIED = "or use `archwright install`, which supplies it"
_COMPLETE = f"Set CUDA_HOME to a complete toolkit of torch's CUDA version, {_SUPPLIED}."


def _compiler(subject: CheckContext, variable: str, *names: str) -> list[str]:
    """The command that a variable or PATH gives, or none."""
    installation = subject.installation
    if value := installation.variables.get(variable):
        try:
            words = shlex.split(value)
        except ValueError:
            return []
        program = installation.which(words[0]) if words else None
        return [program, *words[1:]] if program else []
    return [path for path in map(installation.which, names) if path][:1]


def _first_error(output: str) -> str:
    diagnosis = diagnose_text(output)
    shown = diagnosis.evidence if diagnosis.recognised else ()
    return shown[0] if shown else output[-200:] or "it prints nothing"


def check_host_compilers(subject: CheckContext) -> Observations:
    installation = subject.installation
    has_headers = (installation.include / "Python.h").is_file()
    if not has_headers:
        package = f"python{installation.version.rpartition('.')[0]}-dev"
        yield Finding(
            "python-headers-missing",
            "error",
            f"{installation.include} has no Python.h, which Triton needs at run time.",
            f"Run `sudo apt-get install {package}`, {_SUPPLIED}.",
        )
    trials = [
        ("CC", ("gcc", "clang"), "C", "c.c", "Python.h" if has_headers else "stdio.h", "Triton"),
        ("CXX", ("c++",), "C++", "cxx.cpp", "cstdio", "FlashInfer"),
    ]
    for variable, names, language, file, header, user in trials:
        fix = f"Run `sudo apt-get install build-essential` and `unset {variable}`, {_SUPPLIED}."
        if not (command := _compiler(subject, variable, *names)):
            value = installation.variables.get(variable)
            why = f"{variable} is {value}" if value else f"no {names[0]} is on PATH"
            message = f"There is no {language} compiler ({why}); {user} needs one at run time."
            yield Finding("compiler-missing", "error", message, fix)
            continue
        yield Fact("tools", f"{language} compiler", subject.run(*command, "-dumpversion")[1][:40])
        (subject.scratch / file).write_text(f"#include <{header}>\nint one(void) {{ return 1; }}\n")
        flags = ("-shared", "-fPIC", f"-I{installation.include}", "-o", f"{file}.so")
        ok, output = subject.run(*command, file, *flags)
        if not ok:
            message = f"{command[0]} cannot build a {language} library: {_first_error(output)}"
            yield Finding("compiler-fails", "error", message, fix)


def check_cuda_compiler(subject: CheckContext) -> Observations:
    installation, home = subject.installation, subject.installation.cuda_home
    if "flashinfer-python" in installation.packages and not installation.which("ninja"):
        message = "There is no ninja, which FlashInfer builds its kernels with."
        yield Finding(
            "ninja-missing", "error", message, f"Run {installation.pip('install', 'ninja')}."
        )
    version = home and re.search(r"release (\d+\.\d+)", subject.run(home / "bin/nvcc", "-V")[1])
    if not (home and version):
        where = f"{home} has no nvcc that runs" if home else "No nvcc is in CUDA_HOME or on PATH"
        message = f"{where}, so FlashInfer's and DeepGEMM's kernels fail or are silently off."
        yield Finding("nvcc-missing", "warning", message, _COMPLETE)
        return
    yield Fact("tools", "nvcc", version[1])
    own, cuda = release(version[1]), installation.torch_cuda
    if own and cuda and own[0] != cuda[0]:
        message = f"The nvcc in {home} is of CUDA {version[1]}, and torch of CUDA {cuda[0]}."
        yield Finding("nvcc-cuda-major", "error", message, _COMPLETE)
    yield from _completeness(home)
    if subject.arch:
        (subject.scratch / "kernel.cu").write_text(
            "#include <cuda/std/version>\n__global__ void one(int* x) { *x = 1; }\n"
        )
        # FlashInfer, too, hands CC to nvcc.
        host = _compiler(subject, "CC")[-1:]
        flags = ("-cubin", f"-arch={subject.arch.sm}", *(f"-ccbin={path}" for path in host))
        ok, output = subject.run(home / "bin/nvcc", *flags, "kernel.cu")
        if not ok:
            message = f"{home}/bin/nvcc fails for {subject.arch.sm}: {_first_error(output)}"
            yield Finding("nvcc-fails", "error", message, _COMPLETE)


def _completeness(home: Path) -> Iterator[Finding]:
    # Debian's toolkit lies in /usr, with its libraries in the multiarch folder.
    includes = [home / "include", *home.glob("targets/*/include")]
    libraries = [home / "lib64", *home.glob("lib/*-linux-gnu")]
    lacking = [name for name in _HEADERS if not any((each / name).exists() for each in includes)]
    if not any((each / "libcudart.so").exists() for each in libraries):
        lacking.append("lib64/libcudart.so")
    if lacking:
        message = f"{home} lacks {', '.join(lacking)}, which FlashInfer needs at first use."
        yield Finding("cuda-home-incomplete", "error", message, _COMPLETE)
