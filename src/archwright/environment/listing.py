"""Lists the user's environments, chooses the default, and removes one."""

import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import psutil

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import remove
from archwright.core.text import listed
from archwright.environment import registry
from archwright.environment.find import known_runtimes, runtime_at
from archwright.environment.layout import Runtime
from archwright.environment.upkeep import INVENTORY
from archwright.recipe.model_recipes import DIGEST
from archwright.store import cache, inventory
from archwright.store.usage import read_entry, size_of

_OWN = (
    *("bin", "compiler", "cuda", "etc", "include", "lib", "lib64", "share", "system", "warm"),
    *(".gitignore", ".lock", "pyvenv.cfg", DIGEST),
)
"""What an environment has at its top, beside the files whose names begin with `archwright-`."""


@dataclass(frozen=True)
class Listed:
    folder: Path
    version: str | None
    """None if the folder is gone."""
    size: int
    last_used: datetime | None
    default: bool
    """Whether commands started in this folder take it."""


def list_environments() -> list[Listed]:
    known, present = registry.read_registry().environments, known_runtimes()
    return [
        Listed(
            runtime.folder,
            runtime.record().version if runtime in present else None,
            size_of([read_entry("environments", runtime.folder)]) if runtime in present else 0,
            known[runtime.folder].last_used if runtime.folder in known else None,
            present[:1] == [runtime],
        )
        for runtime in dict.fromkeys([*present, *map(Runtime, known)])
    ]


def named_environment(text: str) -> Runtime:
    """The environment with this path, folder name, version or release."""
    known = [*known_runtimes(), *map(Runtime, registry.read_registry().environments)]
    at_path, name = runtime_at(Path(text)), text.strip()
    if name and (at_path in known or at_path.is_ours):
        return at_path

    def names_of(runtime: Runtime) -> list[str]:
        version = runtime.record().version if runtime.is_ours else ""
        return [runtime.folder.name, version, version.partition("+")[0]] if name else []

    for place in range(3):
        found = {each for each in known if names_of(each)[place : place + 1] == [name]}
        if len(found) > 1:
            folders = listed(sorted(each.folder for each in found))
            raise InputError(f"{name} fits several environments", fix=f"Name one of {folders}.")
        if found:
            return found.pop()
    raise InputError(f"there is no environment {text!r}", fix="See `archwright environments`.")


def use_environment(runtime: Runtime) -> None:
    if not runtime.is_ours:
        raise InputError(f"{runtime.folder} is gone", fix="Forget it with --remove.")
    with registry.editing() as known:
        others = [*known.environments, *(each.folder for each in known_runtimes())]
        known.make_default(runtime.folder, others)


def remove_environment(runtime: Runtime) -> list[Path]:
    """Delete and forget it. Returns what the user had put in its folder, which stays."""
    left: list[Path] = []
    with cache.exclusive(runtime.folder):
        if runtime.is_ours:
            if users := _processes_in(runtime.folder):
                raise InputError(
                    f"{runtime.folder} is in use by the process {listed(users)}",
                    fix="Stop the server first.",
                )
            # A package may bring a folder of its own.
            installed = inventory.read(runtime.folder / INVENTORY) or {}
            own = {*_OWN, *(name.partition("/")[0] for name in installed)}
            with progress.step(f"Removing {runtime.folder}"):
                # The record goes last, so that an interrupted removal can be run again.
                for path in sorted(runtime.folder.iterdir(), key=runtime.record_path.__eq__):
                    if path.name in own or path.name.startswith("archwright-"):
                        remove(path)
                    else:
                        left.append(path)
            if not left:
                runtime.folder.rmdir()
        with registry.editing() as known:
            known.environments.pop(runtime.folder, None)
            if known.default == runtime.folder:
                known.default = next(iter(known.by_preference), None)
    return left


def _processes_in(folder: Path) -> list[int]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            programs = (Path(each) for each in (process.exe(), *process.cmdline()[:1]))
            if process.pid != os.getpid() and any(p.is_relative_to(folder) for p in programs):
                found.append(process.pid)
    return found
