"""Gives an environment the FlashInfer modules that a rehearsal has compiled for it."""

import shutil
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import staged
from archwright.environment.layout import COMPILED_AHEAD, Runtime
from archwright.gpu.arch import parse_arch
from archwright.gpu.catalog import Gpu
from archwright.rehearse.report import Rehearsal


def modules_of(rehearsal: Rehearsal) -> list[Path]:
    """Only a rehearsal that passed is known to have compiled each of its modules to the end."""
    libraries = (Path(each.library) for each in rehearsal.compiles if each.library)
    return [library for library in libraries if rehearsal.ok and library.is_file()]


def keep_modules(runtime: Runtime, gpu: Gpu, rehearsal: Rehearsal) -> None:
    """The modules fit `gpu` alone, so an environment that was made for another GPU gets none."""
    if parse_arch(runtime.record().arch).capability != gpu.capability:
        return
    sizes = {name: file.stat().st_size for name, file in runtime.warmed.items()}
    # A module that is compiled by parts grows as models reach more of it.
    for library in (m for m in modules_of(rehearsal) if m.stat().st_size > sizes.get(m.stem, -1)):
        try:
            with staged(runtime.site / COMPILED_AHEAD / library.stem / library.name) as copy:
                shutil.copy(library, copy)
        except (OSError, ArchwrightError) as error:
            progress.note(f"{library.stem[:60]} will be compiled again: {error}")
