"""Bounded reads from a file that may lie about its own sizes."""

import os
from typing import IO

from archwright.core.errors import InputError

Stream = IO[bytes]


class FormatError(InputError):
    """A binary file is truncated, corrupt, past a limit, or of a kind that we do not know."""


def size_of(stream: Stream) -> int:
    return stream.seek(0, os.SEEK_END)


def read_at(stream: Stream, offset: int, size: int, what: str) -> bytes:
    """Exactly `size` bytes. Nothing is allocated for a range that leaves the file."""
    if offset < 0 or size < 0 or offset + size > size_of(stream):
        raise FormatError(f"{what} runs past the end of the file, which is truncated or corrupt")
    stream.seek(offset)
    return stream.read(size)
