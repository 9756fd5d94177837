"""A configured CMake project, as the plan's checks see it."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.gpu.arch import Arch
from archwright.plan.unit import Unit


@dataclass(frozen=True)
class ConfiguredProject:
    arch: Arch
    """The architecture that was asked for."""
    cuda: tuple[int, int]
    source: Path
    build: Path
    trace: Path
    """CMake's expanded trace of the configure step, in its JSON format."""
    units: Sequence[Unit]
    preprocessor: Path
    """A GCC driver that runs on this machine."""
    environment: Mapping[str, str] | None = None
    """What the units' commands run with."""

    def locate(self, path: str) -> Path:
        """The file that a command line or the preprocessor means by `path`."""
        return Path(os.path.normpath(self.build / path))

    def name_of(self, path: Path) -> str:
        for folder in (self.source, self.build):
            if path.is_relative_to(folder):
                return path.relative_to(folder).as_posix()
        return str(path)
