"""Stands in for Triton's ptxas: a request for 12.x gets lowered code for Hopper.

It runs the program in ARCHWRIGHT_PTXAS, and lists the lowered kernels in the file that
ARCHWRIGHT_LOWERED_KERNELS names.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from archwright.binary.ptx_reader import ptx_kernels
from archwright.binary.reading import FormatError
from archwright.lowering.rewriting import HOPPER, lower_ptx, refusal

_TARGET = re.compile(r"(^|=)sm_12\d[af]?$")


def write_script(path: Path) -> Path:
    """Write a program that runs this module with the Python and packages that we have."""
    search = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    command = shlex.join(["env", f"PYTHONPATH={search}", sys.executable, "-m", __name__])
    path.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    path.chmod(0o755)
    return path


def main(arguments: list[str]) -> int:
    real = os.environ["ARCHWRIGHT_PTXAS"]
    words = [_TARGET.sub(rf"\1{HOPPER.sm}", word) for word in arguments]
    if words == arguments:
        return subprocess.call([real, *arguments])
    (source,) = (word for word in words if word.endswith(".ptx"))
    ptx = Path(source).read_bytes()
    with tempfile.NamedTemporaryFile(suffix=".ptx") as lowered:
        try:
            Path(lowered.name).write_bytes(lower_ptx(ptx).text)
        except FormatError as error:
            sys.stderr.write(f"archwright: {error.message}\n")
            return 1
        words[words.index(source)] = lowered.name
        done = subprocess.run([real, *words], stderr=subprocess.PIPE, text=True)
    if done.returncode:
        sys.stderr.write(f"archwright: {refusal(ptx, done.stderr)}\n")
    else:
        with Path(os.environ["ARCHWRIGHT_LOWERED_KERNELS"]).open("a") as names:
            names.writelines(f"{name}\n" for name in ptx_kernels(ptx))
    sys.stderr.write(done.stderr)
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
