"""Settings of the shell that outlive the installation they were made for."""

import filecmp
import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.core.secrets import MASK, mask
from archwright.core.text import listed
from archwright.environment.find import interpreter_of
from archwright.gpu.arch import Arch
from archwright.gpu.facts import Capability

_REPORTED = re.compile(
    r"(ARCHWRIGHT|CUDA|DG|FLASHINFER|GLOO|HF|LD|NCCL|NVCC|OMP|PYTORCH|RAY|TIKTOKEN|TORCH\w*?|TRITON"
    r"|UCX|VLLM)_\w+|CC|CXX|MAX_JOBS|PYTHONPATH"
)
_LISTED_ARCH = re.compile(r"(\d+)\.(\d)([af]?)(\+PTX)?", re.IGNORECASE)
_LIBRARY = re.compile(r"lib(cu(?!da\.)\w+|nv(rtc|JitLink|shmem)\w*|torch\w*|c10\w*)\.so(\.\d+)?")


def _covers(arch_list: str, capability: Capability) -> bool:
    listed = [
        (Arch(int(major), int(minor), suffix.lower()), ptx)
        for major, minor, suffix, ptx in _LISTED_ARCH.findall(arch_list)
    ]
    # A list of names, such as "Hopper", is left to torch.
    return not listed or any(
        arch.runs_on(capability) or (ptx and arch.ptx_runs_on(capability)) for arch, ptx in listed
    )


def check_variables(subject: CheckContext) -> Observations:
    variables, gpu = subject.installation.variables, subject.gpu
    for name, value in variables.items():
        if _REPORTED.fullmatch(name):
            yield Fact("variables", name, MASK if MASK in mask(f"{name}=x") else value)
    for name in ("TORCH_CUDA_ARCH_LIST", "FLASHINFER_CUDA_ARCH_LIST"):
        if gpu and not _covers(variables.get(name, ""), gpu.capability):
            message = (
                f"{name} is {variables[name]}: what is compiled for it cannot run on {gpu.name}."
            )
            yield Finding("stale-arch-list", "error", message, f"Run `unset {name}`.")
    if variables.get("CUDA_VISIBLE_DEVICES") in ("", "-1") and subject.installed_gpus:
        message = "CUDA_VISIBLE_DEVICES hides every GPU."
        yield Finding("stale-variable", "error", message, "Run `unset CUDA_VISIBLE_DEVICES`.")


def check_library_path(subject: CheckContext) -> Iterator[Finding]:
    installation, cuda = subject.installation, subject.installation.torch_cuda
    entries = list(filter(None, installation.variables.get("LD_LIBRARY_PATH", "").split(":")))
    own = {
        path.name: path
        for site in reversed(installation.sites)
        for pattern in ("nvidia/*/lib/lib*.so*", "torch/lib/lib*.so")
        for path in site.glob(pattern)
        if _LIBRARY.fullmatch(path.name)
    }

    def without(*dropped: str) -> str:
        kept = ":".join(each for each in entries if each not in dropped)
        command = f"export LD_LIBRARY_PATH={shlex.quote(kept)}" if kept else "unset LD_LIBRARY_PATH"
        return f"Run `{command}`."

    for entry in dict.fromkeys(entries):
        folder, holds = Path(entry), f"LD_LIBRARY_PATH has {entry}, which holds"
        rivals = [
            name
            for name, path in sorted(own.items())
            if os.access(folder / name, os.R_OK) and not filecmp.cmp(folder / name, path)
        ]
        runtimes = {path.name.split(".")[2] for path in folder.glob("libcudart.so.*")}
        if folder.name == "stubs" and (folder / "libcuda.so.1").exists():
            message = f"{holds} a stub of libcuda that hides the driver."
            yield Finding("stale-library-path", "error", message, without(entry))
        elif rivals:
            message = f"{holds} other builds of the environment's {listed(rivals, 4)}."
            yield Finding("stale-library-path", "warning", message, without(entry))
        elif cuda and runtimes and str(cuda[0]) not in runtimes:
            message = f"{holds} CUDA {max(runtimes)}, and torch is built for CUDA {cuda[0]}."
            yield Finding("stale-library-path", "warning", message, without(entry))
    if gone := [entry for entry in entries if not os.access(entry, os.R_OK)]:
        message = f"LD_LIBRARY_PATH names folders that do not exist: {', '.join(gone)}."
        yield Finding("stale-library-path", "info", message, without(*gone))


def check_command(subject: CheckContext) -> Iterator[Finding]:
    """The user's own PATH counts here, not the one that a start-up hook makes."""
    installation, found = subject.installation, shutil.which("vllm")
    if not found or "vllm" not in installation.packages:
        return
    python = interpreter_of(Path(found))
    folder = python.parent.resolve() if python else Path(found).resolve().parent
    if folder not in (installation.python.parent.resolve(), installation.scripts.resolve()):
        yield Finding(
            "vllm-from-elsewhere",
            "warning",
            f"The vllm on PATH is {found}, which starts another environment than this one.",
            f"Run `export PATH={shlex.quote(str(installation.scripts))}:$PATH`.",
        )
