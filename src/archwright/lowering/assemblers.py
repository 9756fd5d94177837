"""Stands in for CUDA's assemblers, so that what compiles for 12.x gets lowered code for Hopper.

Usage: python -m archwright.lowering.assemblers ROLE REAL NAMES ARGUMENTS...
REAL is the program that does the work, and each lowered kernel is listed in the file NAMES.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal

from archwright.binary.ptx_reader import ptx_kernels
from archwright.binary.reading import FormatError
from archwright.lowering.rewriting import HOPPER, lower_ptx, refusal

Role = Literal["ptxas", "fatbinary", "filter"]
"""The filter reads PTX and writes machine code, for compilers that call no ptxas."""

_TARGET = re.compile(r"(^|=)sm_12\d[af]?$")
_IMAGE = re.compile(r"(?<=kind=elf,sm=)12\d[af]?")
_VERSION = re.compile(rb"(?m)^\.version\s+9\.\d+")


def write_script(path: Path, role: Role, real: Path, names: Path) -> Path:
    """Write a program that runs this module with the Python and packages that we have."""
    search = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    words = [f"PYTHONPATH={search}", sys.executable, "-m", __name__, role, str(real), str(names)]
    path.write_text(f'#!/bin/sh\nexec env {shlex.join(words)} "$@"\n')
    path.chmod(0o755)
    return path


def _assemble(ptx: bytes, command: list[str], names: Path) -> int:
    with tempfile.NamedTemporaryFile(suffix=".ptx") as lowered:
        try:
            Path(lowered.name).write_bytes(lower_ptx(ptx).text)
        except FormatError as error:
            sys.stderr.write(f"archwright: {error.message}\n")
            return 1
        done = subprocess.run([*command, lowered.name], stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.stderr.write(f"archwright: {refusal(ptx, done.stderr)}\n")
    else:
        # One write, since several compilers add to the file at once.
        with names.open("ab", buffering=0) as stream:
            stream.write("".join(f"{name}\n" for name in ptx_kernels(ptx)).encode())
    sys.stderr.write(done.stderr)
    return done.returncode


def _filter(real: str, names: Path) -> int:
    """Such a compiler may be newer than ptxas, which then refuses any instruction it lacks."""
    ptx = _VERSION.sub(b".version 9.0", sys.stdin.buffer.read().rstrip(b"\0"))
    with tempfile.NamedTemporaryFile() as output:
        status = _assemble(ptx, [real, f"-arch={HOPPER.sm}", "-o", output.name], names)
        sys.stdout.buffer.write(output.read())
    return status


def main(role: str, real: str, names: str, *arguments: str) -> int:
    if role == "filter":
        return _filter(real, Path(names))
    if role == "fatbinary":
        hopper = HOPPER.sm.removeprefix("sm_")
        return subprocess.call([real, *(_IMAGE.sub(hopper, word) for word in arguments)])
    words = [_TARGET.sub(rf"\1{HOPPER.sm}", word) for word in arguments]
    if tuple(words) == arguments:
        return subprocess.call([real, *arguments])
    (source,) = (word for word in words if word.endswith(".ptx"))
    words.remove(source)
    return _assemble(Path(source).read_bytes(), [real, *words], Path(names))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
