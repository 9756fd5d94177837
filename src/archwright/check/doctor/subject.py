"""What every check is given, and what it yields."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from archwright.check.doctor.installation import Installation
from archwright.core import process
from archwright.core.errors import ArchwrightError
from archwright.core.findings import Finding
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import Driver, Gpu
from archwright.gpu.detect import InstalledGpu


class Fact(NamedTuple):
    """An observed value, for the report and for comparing machines."""

    section: str
    name: str
    value: object


Observations = Iterator[Finding | Fact]


class OutOfTimeError(Exception):
    """A program was still running at the deadline."""


@dataclass(frozen=True)
class CheckContext:
    installation: Installation
    gpu: Gpu | None
    """The GPU to judge for: named by the user, or else this machine's first."""
    driver: Driver | None
    """The driver to judge for; None unless it was named or detected."""
    installed_gpus: tuple[InstalledGpu, ...]
    scratch: Path
    deadline: float
    """The `time.monotonic` value at which the checks must end."""

    @property
    def seconds_left(self) -> float:
        return max(0.01, self.deadline - time.monotonic())

    @property
    def arch(self) -> Arch | None:
        """What Triton and FlashInfer compile for on this GPU."""
        if not self.gpu:
            return None
        return Arch(*self.gpu.capability, "a" if self.gpu.capability >= (9, 0) else "")

    def run(self, *argv: str | Path) -> tuple[bool, str]:
        """Whether a program succeeds in the examined environment, and what it prints."""
        variables = {**self.installation.variables, "TMPDIR": str(self.scratch), "LC_ALL": "C"}
        variables["CCACHE_DISABLE"] = "1"
        try:
            done = process.run(
                argv, env=variables, cwd=self.scratch, timeout=self.seconds_left, check=False
            )
        except ArchwrightError as error:
            return False, error.message
        if done.timed_out:
            raise OutOfTimeError
        return done.returncode == 0, done.output.strip()
