"""The files that come from the official wheel, made native for the GPU."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archwright.binary.elf import is_elf
from archwright.builder.request import Request
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.retarget import assembler_from, retarget_library
from archwright.retarget.rules import Rules, read_rules
from archwright.source.prepare import official_files


@dataclass(frozen=True)
class Reused:
    external: str
    file: Path
    retargeted: bool = False
    unreachable: tuple[re.Pattern[str], ...] = ()
    """The names of the kernels that retargeting replaced with a trap."""


def _is_omitted(request: Request, name: str) -> bool:
    left_out = request.selection.left_out if request.selection else ()
    return request.recipe.externals[name].mode == "omit" or name in left_out


def omitted_paths(request: Request) -> tuple[str, ...]:
    externals = request.recipe.externals
    omitted = (name for name in externals if _is_omitted(request, name))
    return tuple(sorted(path for name in omitted for path in externals[name].files))


def reused_files(request: Request) -> dict[str, Reused]:
    """By path in the wheel."""
    if not request.lock.official:
        return {}
    official = official_files(request.lock.official)
    found = {}
    for name, external in request.recipe.externals.items():
        reused = external.mode == "release" and not _is_omitted(request, name)
        for path in external.files if reused else ():
            place = official / path
            if not place.exists():
                raise InputError(f"externals.{name}: {request.lock.official.file} has no {path}")
            for file in filter(Path.is_file, [place, *sorted(place.rglob("*"))]):
                found[str(file.relative_to(official))] = Reused(name, file)
    return found


def retarget_rules(request: Request, source: Path) -> Rules:
    """The release's rules describe its own wheel, and none that a fork takes its externals from."""
    official, recipe = request.lock.official, request.recipe
    own = official and official.version == recipe.engine
    return read_rules(request.release_folder if own else None).proven_in(source, recipe.target)


def native_externals(
    request: Request, folder: Path, scheduler: Scheduler, rules: Rules | None = None
) -> dict[str, Reused]:
    """`reused_files`, with each library that needed it replaced by a retargeted one in `folder`."""
    files, arch, known = reused_files(request), request.recipe.target, rules or Rules()
    pin = request.lock.hosts[request.host].assembler
    assembler = assembler_from(pin) if pin and files else None
    reaches = partial(known.reaches, arch)

    def retarget(name: str) -> Reused:
        keep = partial(request.selection.keeps_module, name) if request.selection else None
        source, result = files[name], folder / name
        result.parent.mkdir(parents=True, exist_ok=True)
        done = retarget_library(
            source.file, result, arch, assembler, scheduler, keep, reaches=reaches
        )
        return Reused(source.external, result, True, known.patterns) if done.changed else source

    libraries = [name for name in files if name.endswith(".so") and is_elf(files[name].file)]
    return files | dict(zip(libraries, scheduler.map(retarget, libraries), strict=True))
