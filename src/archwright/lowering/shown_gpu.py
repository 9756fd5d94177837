"""Compiles the library that shows a Hopper GPU as another."""

import json
from pathlib import Path

from archwright.core import process
from archwright.gpu.hardware import Hardware
from archwright.lowering.rules.tensor_maps import MARK, MARK_OFFSET

SOURCE = Path(__file__).with_suffix(".c")


def definitions(hardware: Hardware) -> list[str]:
    values = {
        "NAME": json.dumps(hardware.card.name),
        "MAJOR": hardware.gpu.capability[0],
        "MINOR": hardware.gpu.capability[1],
        "MULTIPROCESSORS": hardware.card.multiprocessors,
        "THREADS": hardware.limits.threads,
        "SHARED_BYTES": hardware.limits.shared_kib << 10,
        "BLOCK_SHARED_BYTES": hardware.limits.block_shared_bytes,
        "MARK": MARK,
        "MARK_OFFSET": MARK_OFFSET,
    }
    return [f"-D{name}={value}" for name, value in values.items()]


def compile_shown_gpu(hardware: Hardware, folder: Path, compiler: Path | str = "cc") -> Path:
    """Write the library for LD_PRELOAD into `folder`."""
    library = folder / "shown_gpu.so"
    flags = ["-shared", "-fPIC", "-O2", "-Wl,-Bsymbolic", *definitions(hardware)]
    process.run([compiler, *flags, *sorted(SOURCE.parent.glob("*.c")), "-o", library, "-ldl"])
    return library
