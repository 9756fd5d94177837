"""What the virtual GPU answers when it is asked about itself, or for the text of an error."""

import re
from pathlib import Path

from archwright.gpu import hardware as limits
from archwright.gpu.hardware import Hardware

INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE, NO_IMAGE, UNSUPPORTED_PTX = 1, 2, 200, 209, 222
NOT_FOUND, OUT_OF_RESOURCES, GRID_TOO_LARGE, INVALID_CLUSTER = 500, 701, 720, 912
ERROR_TEXTS = {
    0: "no error",
    INVALID_VALUE: "invalid argument",
    OUT_OF_MEMORY: "out of memory",
    35: "CUDA driver version is insufficient for CUDA runtime version",
    101: "invalid device ordinal",
    INVALID_IMAGE: "device kernel image is invalid",
    NO_IMAGE: "no kernel image is available for execution on the device",
    UNSUPPORTED_PTX: "the provided PTX was compiled with an unsupported toolchain.",
    NOT_FOUND: "named symbol not found",
    OUT_OF_RESOURCES: "too many resources requested for launch",
    GRID_TOO_LARGE: "too many blocks in cooperative launch",
    801: "operation not supported",
    900: "operation not permitted when stream is capturing",
    INVALID_CLUSTER: "invalid cluster size",
}
_SUPPORTED = re.compile(
    "GPU_OVERLAP|CAN_MAP_HOST_MEMORY|CONCURRENT_.*|UNIFIED_.*|MANAGED_MEMORY|CLUSTER_LAUNCH"
    "|COOPERATIVE_LAUNCH|CAN_USE_(HOST_POINTER|64_BIT|STREAM_WAIT).*|(STREAM_PRIORITIES"
    "|(GLOBAL|LOCAL)_L1_CACHE|COMPUTE_PREEMPTION|VIRTUAL_.*|HOST_REGISTER|MEMORY_POOLS"
    "|TENSOR_MAP_ACCESS|HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)_SUPPORTED"
)
_OF_INTEGRATED = re.compile("INTEGRATED|PAGEABLE_MEMORY_ACCESS.*|HOST_NATIVE_ATOMIC_SUPPORTED")


def _enumeration(header: Path, prefix: str) -> dict[str, int]:
    text = header.read_text(errors="replace")
    return {name: int(value) for name, value in re.findall(rf"\b{prefix}(\w+)\s*=\s*(\d+)", text)}


def error_names(include: Path) -> dict[int, str]:
    names = _enumeration(include / "driver_types.h", "cudaError")
    return {0: "cudaSuccess"} | {number: f"cudaError{name}" for name, number in names.items()}


def device_attributes(hardware: Hardware, include: Path) -> dict[int, int]:
    """By the numbers in cuda.h. Features that are not named here are absent."""
    card, per_multiprocessor = hardware.card, hardware.limits
    values = {
        "COMPUTE_CAPABILITY_MAJOR": hardware.gpu.capability[0],
        "COMPUTE_CAPABILITY_MINOR": hardware.gpu.capability[1],
        "MULTIPROCESSOR_COUNT": card.multiprocessors,
        "L2_CACHE_SIZE": card.l2_mib << 20,
        "MAX_PERSISTING_L2_CACHE_SIZE": (card.l2_mib << 20) * 5 // 8,
        "GLOBAL_MEMORY_BUS_WIDTH": card.bus_bits,
        "MAX_THREADS_PER_MULTIPROCESSOR": per_multiprocessor.threads,
        "MAX_BLOCKS_PER_MULTIPROCESSOR": per_multiprocessor.blocks,
        "MAX_SHARED_MEMORY_PER_MULTIPROCESSOR": per_multiprocessor.shared_kib << 10,
        "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": per_multiprocessor.block_shared_bytes,
        "MAX_SHARED_MEMORY_PER_BLOCK": limits.DEFAULT_SHARED_BYTES,
        "RESERVED_SHARED_MEMORY_PER_BLOCK": limits.RESERVED_SHARED_BYTES,
        "MAX_THREADS_PER_BLOCK": limits.BLOCK_THREADS,
        "MAX_REGISTERS_PER_BLOCK": limits.REGISTERS,
        "MAX_REGISTERS_PER_MULTIPROCESSOR": limits.REGISTERS,
        **{f"MAX_BLOCK_DIM_{axis}": n for axis, n in zip("XYZ", limits.BLOCK_LIMITS, strict=True)},
        **{f"MAX_GRID_DIM_{axis}": n for axis, n in zip("XYZ", limits.GRID_LIMITS, strict=True)},
        "WARP_SIZE": 32,
        "TOTAL_CONSTANT_MEMORY": 1 << 16,
        "MAX_PITCH": 2**31 - 1,
        "TEXTURE_ALIGNMENT": 512,
        "ASYNC_ENGINE_COUNT": 1,
        "MEM_SYNC_DOMAIN_COUNT": 4,
        # In kHz. They enter only estimates of speed, so one plausible pair serves every card.
        "CLOCK_RATE": 2_000_000,
        "MEMORY_CLOCK_RATE": 4_000_000,
    }
    answers = {}
    for name, number in _enumeration(include / "cuda.h", "CU_DEVICE_ATTRIBUTE_").items():
        if name in values:
            answers[number] = values[name]
        elif _SUPPORTED.fullmatch(name) or (
            hardware.gpu.integrated and _OF_INTEGRATED.fullmatch(name)
        ):
            answers[number] = 1
    return answers
