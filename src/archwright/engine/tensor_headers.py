"""Reads the header of a safetensors file, and plans the few reads that get its tiny tensors."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from archwright.core.errors import InputError

MAX_HEADER_BYTES = 100_000_000
"""The format's own limit."""
_SCALAR_BYTES, _VECTOR_BYTES = 16, 8 << 10
_SCALES = re.compile(r"(input_scale|scale_2|global_scale)$")


class DamagedFileError(InputError):
    """No loader could read this safetensors file."""


class StoredTensor(NamedTuple):
    file: str
    start: int
    """Counted from the start of the file, as `end` is."""
    end: int
    name: str
    dtype: str

    @property
    def decides(self) -> bool:
        """Whether a loader acts on its values: a scalar, each expert's scale, a short table."""
        size = self.end - self.start
        table = self.dtype == "I64" or _SCALES.search(self.name)
        return 0 < size <= (_VECTOR_BYTES if table else _SCALAR_BYTES)


class ByteRange(NamedTuple):
    file: str
    start: int
    end: int
    tensors: Sequence[StoredTensor]


def header_length(file: str, first: bytes, size: int) -> int:
    """`first` is the file's first 8 bytes. A `size` of 0 is unknown."""
    length = int.from_bytes(first, "little")
    if len(first) < 8 or not 2 <= length <= MAX_HEADER_BYTES:
        raise DamagedFileError(f"{file} is not a safetensors file")
    if 0 < size < 8 + length:
        raise DamagedFileError(f"{file} ends within its header")
    return length


def parse_header(file: str, header: bytes, size: int) -> list[StoredTensor]:
    """The tensors in the order of their data, which must fill the file without a gap."""
    base = end = 8 + len(header)
    try:
        entries = json.loads(header).items()
        tensors = sorted(
            _tensor(file, base, *each) for each in entries if each[0] != "__metadata__"
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DamagedFileError(f"{file} has a damaged header: {error!s:.200}") from None
    for tensor in tensors:
        if tensor.start != end:
            raise DamagedFileError(f"{file} has a damaged header: {tensor.name:.200} is misplaced")
        end = tensor.end
    if size and size != end:
        raise DamagedFileError(f"{file} has {size:,} bytes, and its header describes {end:,}")
    return tensors


def _tensor(file: str, base: int, name: str, entry: dict[str, list[int]]) -> StoredTensor:
    dtype, shape, (start, end) = str(entry["dtype"]), entry["shape"], entry["data_offsets"]
    if not all(type(number) is int and 0 <= number < 1 << 48 for number in (start, end, *shape)):
        raise ValueError(f"{name} has no proper shape or place")
    bits = int(found[0]) if (found := re.search(r"\d+", dtype)) else 8
    if math.prod(shape) * bits != (end - start) * 8:
        raise ValueError(f"{name} has the wrong size for {dtype} {shape}")
    return StoredTensor(file, base + start, base + end, name, dtype)


def plan_reads(tensors: Iterable[StoredTensor], requests: int, spare: int) -> list[ByteRange]:
    """At most `requests` ranges, which take in at most `spare` bytes between the tensors.

    Where that cannot reach all, an even sample is read. The tensors of one block, such as an
    expert, are compared with each other, so they are read together or not at all.
    """
    blocks = defaultdict(list)
    for tensor in sorted(tensors):
        blocks[tensor.name.rsplit(".", 2)[0]].append(tensor)
    sample = list(blocks.values())
    while len(ranges := _merged(sorted(t for block in sample for t in block), spare)) > requests:
        kept = len(sample) * min(requests / len(ranges), 0.9)
        sample = [sample[int(at * len(sample) / kept)] for at in range(int(kept))]
    return ranges


def _merged(tensors: Sequence[StoredTensor], spare: int) -> list[ByteRange]:
    """The narrowest gaps are bridged first."""
    pairs = enumerate(pairwise(tensors), 1)
    bridged = set()
    for gap, at in sorted((b.start - a.end, at) for at, (a, b) in pairs if a.file == b.file):
        if (spare := spare - gap) < 0:
            break
        bridged.add(at)
    cuts = [at for at in range(len(tensors) + 1) if at not in bridged]
    runs = (tensors[first:last] for first, last in pairwise(cuts))
    return [ByteRange(run[0].file, run[0].start, run[-1].end, run) for run in runs]
