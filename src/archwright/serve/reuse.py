"""Gives an environment the FlashInfer modules that a rehearsal has compiled for it."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import staged
from archwright.environment.layout import COMPILED_AHEAD, Runtime, locked
from archwright.gpu.catalog import Gpu
from archwright.rehearse import Rehearsal


def keep_modules(runtime: Runtime, gpu: Gpu, rehearsals: Iterable[Rehearsal]) -> None:
    """They fit `gpu` alone, so an environment that was made for another GPU gets none."""
    if locked(runtime)[0].target.capability != gpu.capability:
        return
    # Only a rehearsal that passed is known to have compiled each of its modules to the end.
    compiles = (each for rehearsal in rehearsals if rehearsal.ok for each in rehearsal.compiles)
    for library in (Path(each.library) for each in compiles if each.library):
        if library.stem in runtime.warmed or not library.is_file():
            continue
        try:
            with staged(runtime.site / COMPILED_AHEAD / library.stem / library.name) as copy:
                shutil.copy(library, copy)
        except (OSError, ArchwrightError) as error:
            progress.note(f"{library.stem[:60]} will be compiled again: {error}")
