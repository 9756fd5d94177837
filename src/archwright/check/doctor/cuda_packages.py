"""Agreement among NVIDIA's Python packages, and copies of NCCL."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from archwright.check.doctor.installation import Distribution, Installation, release
from archwright.check.doctor.subject import CheckContext, Fact, Observations
from archwright.core.findings import Finding
from archwright.gpu.facts import Version, dotted

_COMPILER = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-cccl")
_RUNTIME = "nvidia-cuda-runtime"
_ONE_FOLDER = ("nvidia-cudnn", "nvidia-cusparselt", "nvidia-nccl", "nvidia-nvshmem")
"""Their builds for CUDA 12 and 13 install to the same paths."""
_NCCL = "libnccl.so.2"


def _by_component(installation: Installation) -> dict[str, list[Distribution]]:
    """NVIDIA's packages by their names without `-cu12`."""
    components = defaultdict(list)
    for name, distribution in sorted(installation.packages.items()):
        if name.startswith("nvidia-"):
            components[re.sub(r"-cu\d+$", "", name)].append(distribution)
    return components


def check_cuda_packages(subject: CheckContext) -> Iterator[Finding]:
    installation, cuda = subject.installation, subject.installation.torch_cuda
    components = _by_component(installation)
    for component in _ONE_FOLDER:
        if len(copies := components[component]) > 1:
            yield _overwritten(installation, component, copies)
    runtimes = {release(each.version): each for each in components[_RUNTIME]}
    majors = {found[0] for found in runtimes if found}
    names = " and ".join(map(str, runtimes.values()))
    if cuda and majors and cuda[0] not in majors:
        message = f"torch is built for CUDA {dotted(cuda)}, and the runtime is {names}."
        fix = "Reinstall torch with its dependencies, or use `archwright install`."
        yield Finding("cuda-major", "error", message, fix)
    elif len(majors) > 1:
        message = f"Two major versions of CUDA are installed: {names}."
        fix = "Replace the packages that need the one torch does not use with builds for torch's."
        yield Finding("cuda-majors-mixed", "warning", message, fix)
    for found, runtime in runtimes.items():
        if found:
            yield from _skew(installation, components, runtime, found)


def _skew(
    installation: Installation,
    components: dict[str, list[Distribution]],
    runtime: Distribution,
    wanted: Version,
) -> Iterator[Finding]:
    """nvcc's parts must be of the runtime's release, and nvJitLink of that or a later one."""
    suffix = runtime.name.removeprefix(_RUNTIME)

    def installed(*names: str) -> list[Distribution]:
        return [each for name in names for each in components[name] if each.name == name + suffix]

    # CUDA 12's nvcc package holds only ptxas, which needs nothing else.
    compiler = installed(*_COMPILER) if wanted[0] >= 13 and installed(_COMPILER[0]) else []
    odd = [each for each in compiler if release(each.version) != wanted]
    linkers = installed("nvidia-nvjitlink")
    odd += [each for each in linkers if (release(each.version) or wanted) < wanted]
    if odd:
        pins = (f"{each.name}=={dotted(wanted)}.*" for each in odd)
        yield Finding(
            "cuda-packages-skewed",
            "error",
            f"The CUDA packages are of different releases: {', '.join(map(str, odd))} beside "
            f"{runtime}. Kernels that are compiled with them at first use fail to build or link.",
            f"Run {installation.pip('install', *pins)}.",
        )


def _overwritten(installation: Installation, component: str, copies: list[Distribution]) -> Finding:
    names = [each.name for each in copies]
    pins = [each for each in installation.requirements("torch") if each.name in names]
    return Finding(
        "nccl-doubled" if component == "nvidia-nccl" else "cuda-package-doubled",
        "error",
        f"{' and '.join(map(str, copies))} are both installed, and overwrite each other's files.",
        f"Run {installation.pip('uninstall', *names)}, "
        f"then {installation.pip('install', *(pins or names[-1:]))}.",
    )


def check_nccl(subject: CheckContext) -> Observations:
    installation, variables = subject.installation, subject.installation.variables
    bundled = [
        site / folder / _NCCL
        for site in installation.sites
        for folder in ("nvidia/nccl/lib", "torch/lib")
    ]
    listed = [
        *(
            Path(folder, _NCCL)
            for folder in variables.get("LD_LIBRARY_PATH", "").split(":")
            if folder
        ),
        *(
            Path(path)
            for path in re.findall(r"[^\s:]*libnccl\.so[.\d]*", variables.get("LD_PRELOAD", ""))
        ),
    ]
    if chosen := variables.get("VLLM_NCCL_SO_PATH"):
        listed.append(Path(chosen))
        if "/" in chosen and not Path(chosen).is_file():
            message = f"VLLM_NCCL_SO_PATH names {chosen}, which does not exist."
            yield Finding("stale-variable", "error", message, "Run `unset VLLM_NCCL_SO_PATH`.")
    copies: list[Path] = []
    for path in filter(Path.is_file, (*bundled, *listed)):
        if not any(filecmp.cmp(path, known) for known in copies):
            copies.append(path)
    if copies:
        yield Fact(
            "cuda", "NCCL", " and ".join(f"{each.stat().st_size:,} bytes" for each in copies)
        )
    if len(copies) > 1:
        yield Finding(
            "nccl-doubled",
            "warning",
            f"Different copies of NCCL can be loaded: {', '.join(map(str, copies))}. "
            "If torch and vLLM load different ones, runs on several GPUs can hang.",
            "Keep one: take the others off LD_LIBRARY_PATH, LD_PRELOAD and VLLM_NCCL_SO_PATH, "
            "or make them links to one file.",
        )
