"""The PTX that ptxas assembled, kept under the SHA-256 of the machine code that came out.

A wheel holds only machine code. Hashing one of its images therefore finds the text behind it,
whichever build compiled it, and assembling that text again proves the pair.
"""

import hashlib
from pathlib import Path

import zstandard

from archwright.core.files import write_atomically
from archwright.store import cache

AREA = "ptx"


def _entry(machine_code: bytes) -> Path:
    return cache.area(AREA) / f"{hashlib.sha256(machine_code).hexdigest()}.ptx.zst"


def keep_ptx(machine_code: bytes, text: bytes) -> None:
    packed = zstandard.ZstdCompressor(write_checksum=True).compress(text)
    write_atomically(_entry(machine_code), packed)


def has_ptx(machine_code: bytes) -> bool:
    return _entry(machine_code).is_file()


def find_ptx(machine_code: bytes) -> bytes | None:
    """Return the text that a cubin was assembled from. A damaged entry is deleted."""
    entry = _entry(machine_code)
    try:
        text = zstandard.decompress(entry.read_bytes())
    except FileNotFoundError:
        return None
    except zstandard.ZstdError:
        entry.unlink(missing_ok=True)
        return None
    cache.mark_used(entry)
    return text


def keep_intermediates(folder: Path) -> None:
    """Keep the PTX that `nvcc --keep` left in `folder`.

    nvcc names the machine code from NAME.ptx either NAME.cubin or NAME.sm_XY.cubin.
    """
    for cubin in folder.glob("*.cubin"):
        names = (cubin.with_suffix(".ptx"), cubin.with_suffix("").with_suffix(".ptx"))
        if source := next(filter(Path.is_file, names), None):
            keep_ptx(cubin.read_bytes(), source.read_bytes())
