"""Tells whether any installed package of an environment has changed."""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from archwright.environment.layout import COMPILED_AHEAD, Runtime

_AS_INSTALLED = "archwright-state"


def state_of(runtime: Runtime, elsewhere: Iterable[Path] = ()) -> str:
    """A digest of the name, size and time of each package's files, and of those `elsewhere`.

    What Python, `warm` and `serve` add to an environment does not count.
    """
    digest, site = hashlib.sha256(), runtime.site
    folders, ahead = [str(site), *map(str, elsewhere)], str(site / COMPILED_AHEAD)
    for folder in folders:
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.is_dir():
                is_loop = entry.is_symlink() and Path(folder).resolve().is_relative_to(
                    Path(entry.path).resolve()
                )
                if entry.name != "__pycache__" and entry.path != ahead and not is_loop:
                    folders.append(entry.path)
            elif entry.is_file():
                found, name = entry.stat(), entry.path.removeprefix(str(site))
                digest.update(os.fsencode(f"{name} {found.st_size} {found.st_mtime_ns}\n"))
    return digest.hexdigest()


def note_as_installed(runtime: Runtime) -> None:
    (runtime.folder / _AS_INSTALLED).write_text(state_of(runtime))


def is_as_installed(runtime: Runtime, state: str) -> bool:
    path = runtime.folder / _AS_INSTALLED
    return path.is_file() and path.read_text() == state
