"""Every exit code, and the errors that lead to them."""

from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    """Findings of severity error, or a failed build."""
    UNUSABLE = 2
    """A wrong call or unusable input."""
    INTERRUPTED = 130


class ArchwrightError(Exception):
    """A valid request that failed."""

    exit_code = ExitCode.FAILED

    def __init__(self, message: str, *, fix: str | None = None, log: Path | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix
        self.log = log


class InputError(ArchwrightError):
    """A wrong call, or input that cannot be used."""

    exit_code = ExitCode.UNUSABLE


class NewerFormatError(InputError):
    """A file that a later version of archwright wrote."""


class CommandError(ArchwrightError):
    """A program that we ran failed; `output` is the end of what it printed."""

    def __init__(
        self, message: str, *, returncode: int, output: str, log: Path | None = None
    ) -> None:
        super().__init__(message, log=log)
        self.returncode = returncode
        self.output = output
