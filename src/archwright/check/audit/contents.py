"""A package's files, in a wheel or on disk, for the few questions that its binaries leave open."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from archwright.binary.wheel import Wheel

MAX_SOURCE_BYTES = 4 << 20
_INSTALLED_BESIDE = re.compile(r"^[^/]+\.data/(plat|pure)lib/")


def installed_name(member: str) -> str:
    """The path of a wheel's member under site-packages."""
    return _INSTALLED_BESIDE.sub("", member)


@dataclass(frozen=True)
class Contents:
    root: Path = Path()
    """The wheel, or the folder that `names` are relative to."""
    names: tuple[str, ...] = ()

    def holds(self, path: str) -> bool:
        """Whether the package, once installed, has a file at this path."""
        if self.root.is_dir():
            return (self.root / path).is_file()
        return path in map(installed_name, self.names)

    def matching(self, *patterns: str) -> list[str]:
        return [name for name in self.names if any(fnmatchcase(name, p) for p in patterns)]

    def sources(self, *patterns: str) -> Iterator[bytes]:
        """The start of each matching file. Nothing is read until it is asked for."""
        return self._read(self.matching(*patterns))

    def _read(self, names: Iterable[str]) -> Iterator[bytes]:
        if self.root.is_dir():
            for name in filter(self.holds, names):
                with suppress(OSError), (self.root / name).open("rb") as file:
                    yield file.read(MAX_SOURCE_BYTES)
            return
        with Wheel(self.root) as wheel:
            for name in names:
                with wheel.open(name) as stream:
                    yield stream.read(MAX_SOURCE_BYTES)
