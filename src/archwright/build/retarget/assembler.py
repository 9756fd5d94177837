"""The two programs of a CUDA toolkit that turn PTX into a module."""

import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from archwright.core import process
from archwright.core.errors import ArchwrightError
from archwright.store import cache, downloads
from archwright.store.pins import Pin

_PROGRAMS = ("ptxas", "fatbinary")


@dataclass(frozen=True)
class Assembler:
    ptxas: Path
    fatbinary: Path
    version: str
    """As the programs report it, such as `13.2.78`. It stands for them in cache keys."""


def assembler_in(folder: Path) -> Assembler:
    """The assembler in a toolkit's `bin` folder."""
    ptxas, fatbinary = (folder / name for name in _PROGRAMS)
    match = re.search(r", V(\d[\d.]*)", process.run([ptxas, "--version"], timeout=120).output)
    if not match:
        raise ArchwrightError(f"{ptxas} does not report its version")
    return Assembler(ptxas, fatbinary, match[1])


def assembler_from(pin: Pin) -> Assembler:
    """The assembler in a pinned wheel of NVIDIA's nvcc, downloaded and unpacked once."""

    def unpack(folder: Path) -> None:
        with zipfile.ZipFile(downloads.fetch(pin)) as wheel:
            for program in _PROGRAMS:
                names = [name for name in wheel.namelist() if name.endswith(f"/bin/{program}")]
                if not names:
                    raise ArchwrightError(f"{pin.file} holds no {program}")
                with wheel.open(names[0]) as packed, (folder / program).open("wb") as file:
                    shutil.copyfileobj(packed, file)
                (folder / program).chmod(0o755)

    return assembler_in(cache.ensure("assemblers", pin.sha256, unpack))
