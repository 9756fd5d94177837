"""Chooses the GPU, driver, CPU and memory that a command works for: as named, or this machine's."""

import math
from dataclasses import dataclass, replace

import psutil

from archwright.core.errors import InputError
from archwright.core.machine import CPUS, Cpu, host_cpu, parse_cpu
from archwright.gpu import detect
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.catalog import Driver, Gpu, find_driver, find_gpu, gpu_with
from archwright.gpu.detect import InstalledGpu
from archwright.gpu.facts import gpu_named
from archwright.gpu.hardware import Hardware, find_hardware

FIRST_DRIVER = 580
"""The first branch for CUDA 13, and the one that DGX Spark comes with."""
_FIRST_WITH_SUFFIX = 9
_USED_STEP_MIB = 4096
"""Memory in use is rounded up to this, so that settings do not change with every small program."""


@dataclass(frozen=True)
class Target:
    gpu: Gpu
    arch: Arch
    """As it was named; otherwise the GPU's capability, with no suffix."""
    card: str
    """The name that the user or the driver gave, which tells an RTX 5080 from an RTX 5090."""
    cpu: Cpu | None = None
    """None if it was not named and the GPU is another machine's."""
    driver: Driver | None = None
    """None if it was not named and the GPU is another machine's."""
    memory: int | None = None
    """Bytes, if they are not the card's usual amount."""
    used: int | None = None
    """The bytes that other programs hold of this machine's memory, if the GPU shares it."""
    installed: InstalledGpu | None = None
    """Set if the GPU is this machine's."""

    @property
    def cpus(self) -> tuple[Cpu, ...]:
        """The CPUs that may be beside the GPU, the likeliest first."""
        return (self.cpu,) if self.cpu else self.gpu.cpus

    @property
    def native_arch(self) -> Arch:
        """The architecture to assemble for: from Hopper on, the GPU's own `a` by default."""
        plain = not self.arch.suffix and self.arch.major >= _FIRST_WITH_SUFFIX
        return Arch(*self.arch.capability, "a") if plain else self.arch

    @property
    def assumed_driver(self) -> Driver:
        return self.driver or find_driver(max(FIRST_DRIVER, self.gpu.driver))

    @property
    def hardware(self) -> Hardware:
        """What a virtual copy of the GPU reports."""
        listed = not self.installed or gpu_named(self.card) == self.gpu
        found = find_hardware(self.card if listed else self.arch.sm, self.memory)
        if self.used is None:
            return found
        used = math.ceil(self.used / 2**20 / _USED_STEP_MIB) * _USED_STEP_MIB
        return replace(found, card=found.card.model_copy(update={"system_mib": used}))


def own_gpu(arch: Arch | None = None) -> InstalledGpu | None:
    """The GPU that vLLM would use here; given `arch`, the first one that runs code for it."""
    gpus = detect.detect_gpus()
    return next((gpu for gpu in gpus if not arch or arch.runs_on(gpu.capability)), None)


def own_target(arch: Arch | None = None) -> Target | None:
    """This machine as it is now, if `own_gpu` finds a GPU."""
    if not (own := own_gpu(arch)):
        return None
    memory, used = own.memory_bytes, None
    if own.gpu.integrated:
        memory, used = _machine_memory()
    arch = Arch(*own.capability)
    return Target(own.gpu, arch, own.name, host_cpu(), own.loaded_driver, memory, used, own)


def _machine_memory() -> tuple[int, int]:
    """The bytes in all, and those in use. Caches that Linux can drop do not count as in use."""
    memory = psutil.virtual_memory()
    return memory.total, memory.total - memory.available


def choose_target(
    gpu: str | None = None,
    arch: str | None = None,
    *,
    driver: str | None = None,
    cpu: str | None = None,
    memory: int | None = None,
    option: str = "--gpu",
) -> Target:
    """The target that a command's options name. `option` is the one by which it takes a GPU."""
    target = own_target() if gpu is None and arch is None else _named(gpu, arch)
    if not target:
        raise InputError(
            "this machine has no NVIDIA GPU, and none was named",
            fix=f"Name one, such as `{option} gb10` for DGX Spark.",
        )
    if memory:
        target = replace(target, memory=memory, used=None)
    return replace(
        target,
        cpu=target.cpu if cpu is None else parse_cpu(cpu),
        driver=target.driver if driver is None else find_driver(driver),
    )


def _named(name: str | None, arch_text: str | None) -> Target:
    gpu = gpu_named(arch_text or "") if name is None else find_gpu(name)
    arch = Arch(*gpu.capability) if gpu and arch_text is None else parse_arch(arch_text or "")
    if not gpu:
        # An architecture, unlike a product, says nothing of the CPU.
        gpu = gpu_with(arch.capability)
        gpu = gpu.model_copy(update={"cpus": tuple(dict.fromkeys(gpu.cpus + CPUS))})
        return Target(gpu, arch, arch.sm)
    if not arch.runs_on(gpu.capability):
        raise InputError(f"code for {arch} does not run on {gpu.name}", fix="Give just one.")
    return Target(gpu, arch, name or arch_text or "")
