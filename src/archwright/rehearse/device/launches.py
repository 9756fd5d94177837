"""Judges a kernel, and each launch of it, as the driver and the GPU would."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from archwright.binary.kernel import Kernel
from archwright.core.text import listed
from archwright.gpu import hardware as limits
from archwright.gpu.facts import Driver, dotted
from archwright.gpu.hardware import Hardware
from archwright.rehearse.device import attributes as cuda
from archwright.rehearse.device.modules import LoadedModule

_WARP = 32
_PTX_REGISTERS = 128
"""Assumed for PTX, to which only the driver's compiler assigns registers."""


class Refusal(NamedTuple):
    code: str
    """A stable name for the kind of fault."""
    reason: str
    error: int = 0
    """What CUDA returns."""


@dataclass(frozen=True)
class KernelLaunch:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    cluster: tuple[int, ...]
    shared: int
    """Dynamic shared memory, in bytes."""
    allowed: int
    """The dynamic shared memory that the kernel has opted in to."""
    cooperative: bool


def judge_code(
    module: LoadedModule, name: str, hardware: Hardware, driver: Driver
) -> Refusal | None:
    """Why the kernel cannot work on this GPU, however it is launched."""
    if module.state == "absent":
        holds = f"only {listed(module.holds, 5)}" if module.holds else "no code at all"
        why = f"{module.owner} has {holds} for it, and the GPU is {dotted(hardware.gpu.capability)}"
        return Refusal("no-code", f"{cuda.ERROR_TEXTS[cuda.NO_IMAGE]}: {why}", cuda.NO_IMAGE)
    if module.state == "refused":
        reason = (
            f"{cuda.ERROR_TEXTS[cuda.UNSUPPORTED_PTX]} {module.owner} has {module.holds[0]}, "
            f"and driver {driver.branch} compiles up to {dotted(driver.ptx)}"
        )
        return Refusal("ptx-refused", reason, cuda.UNSUPPORTED_PTX)
    if name not in module.kernels:
        reason = f"the {module.holds[0]} code in {module.owner} does not hold it"
        return Refusal("no-code", reason, cuda.NOT_FOUND)
    return None


def judge_body(module: LoadedModule, kernel: Kernel) -> Refusal | None:
    if not kernel.only_traps:
        return None
    return Refusal("trap", f"its body is only a trap in {module.owner}'s {module.holds[0]} code")


def registers_of(kernel: Kernel) -> int:
    most = limits.REGISTERS // (kernel.max_threads or limits.BLOCK_THREADS)
    return kernel.registers or min(_PTX_REGISTERS, most)


def _resident_warps(kernel: Kernel) -> int:
    """Registers are given to a warp in eights, from one of four banks."""
    return limits.REGISTERS // 4 // (math.ceil(registers_of(kernel) / 8) * 8 * _WARP) * 4


def thread_limit(kernel: Kernel) -> int:
    return min(kernel.max_threads or limits.BLOCK_THREADS, _resident_warps(kernel) * _WARP)


def resident_blocks(kernel: Kernel, hardware: Hardware, threads: int, shared: int) -> int:
    """How many blocks one multiprocessor holds at once."""
    warps = math.ceil(max(threads, 1) / _WARP)
    block_bytes = math.ceil((kernel.shared_bytes + shared + limits.RESERVED_SHARED_BYTES) / 128)
    return min(
        hardware.limits.blocks,
        hardware.limits.threads // _WARP // warps,
        _resident_warps(kernel) // warps,
        (hardware.limits.shared_kib << 10) // (block_bytes * 128),
    )


def spare_shared(kernel: Kernel, hardware: Hardware, threads: int, blocks: int) -> int:
    """The dynamic shared memory of each of `blocks` resident blocks; -1 if so many never fit.

    Like the driver, this does not take off the bytes that CUDA reserves in each block.
    """
    if not 0 < blocks <= resident_blocks(kernel, hardware, threads, 0):
        return -1
    return (hardware.limits.shared_kib << 10) // blocks // 128 * 128 - kernel.shared_bytes


def judge_shared(kernel: Kernel, hardware: Hardware, dynamic: int) -> Refusal | None:
    needed, most = kernel.shared_bytes + dynamic, hardware.limits.block_shared_bytes
    if needed <= most:
        return None
    reason = f"it needs {needed:,} bytes of shared memory, and the limit is {most:,}"
    return Refusal("shared-memory", reason, cuda.INVALID_VALUE)


def judge_launch(kernel: Kernel, hardware: Hardware, launch: KernelLaunch) -> Refusal | None:
    if refusal := judge_shared(kernel, hardware, launch.shared):
        return refusal
    if launch.shared > launch.allowed:
        reason = (
            f"it uses {launch.shared:,} bytes of shared memory but asked for {launch.allowed:,}"
        )
        return Refusal("shared-memory", reason, cuda.INVALID_VALUE)
    sizes = (
        ("grid", launch.grid, limits.GRID_LIMITS),
        ("block", launch.block, limits.BLOCK_LIMITS),
    )
    for what, size, most in sizes:
        if 0 in size:
            return Refusal("empty-launch", f"its {what} is {size}", cuda.INVALID_VALUE)
        if any(length > limit for length, limit in zip(size, most, strict=True)):
            reason = f"its {what} is {size}, and the limit is {most}"
            return Refusal("threads", reason, cuda.INVALID_VALUE)
    threads = math.prod(launch.block)
    if threads > thread_limit(kernel):
        reason = f"a block has {threads} threads, and this kernel's limit is {thread_limit(kernel)}"
        too_many = threads > (kernel.max_threads or limits.BLOCK_THREADS)
        return Refusal("threads", reason, cuda.INVALID_VALUE if too_many else cuda.OUT_OF_RESOURCES)
    if math.prod(launch.cluster) > hardware.limits.cluster or any(
        part and whole % part for whole, part in zip(launch.grid, launch.cluster, strict=True)
    ):
        reason = (
            f"its cluster is {launch.cluster}, which must divide the grid {launch.grid} "
            f"and have at most {hardware.limits.cluster} blocks"
        )
        return Refusal("cluster", reason, cuda.INVALID_CLUSTER)
    room = resident_blocks(kernel, hardware, threads, launch.shared) * hardware.card.multiprocessors
    if launch.cooperative and math.prod(launch.grid) > room:
        reason = f"its {math.prod(launch.grid)} blocks must be resident together, and {room} fit"
        return Refusal("threads", reason, cuda.GRID_TOO_LARGE)
    return None
