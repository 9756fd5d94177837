"""Keeps a configured workspace in the environment, so that an edit costs a compile and a link."""

import filecmp
import re
import shutil
from pathlib import Path

from archwright.builder.assemble import files_under, package_folder
from archwright.builder.compiling import UnitCompiler, build_and_install
from archwright.builder.editable.links import dist_info_of
from archwright.builder.editable.state import State, is_code, names_in, setup_digest
from archwright.builder.installed import rewrite_record
from archwright.core import progress
from archwright.core.files import digest_of, remove, staged
from archwright.core.scheduler import Scheduler
from archwright.environment.layout import Runtime, locked
from archwright.plan.configure import Workspace, configure, fill_workspace, with_units
from archwright.recipe.manifest import require_manifest
from archwright.recipe.patch import Patch
from archwright.source.diffs import parse_patch
from archwright.source.patch_header import read_header
from archwright.source.patching import PatchError, apply_patch, is_applied, read_file, write_files
from archwright.toolchain.install import ensure_toolchain

_READ_BY_CMAKE = re.compile(r"^\s*#\s*include.*|\w*ENABLE_\w+", re.M)
"""Our patches make CMake choose each file's macros from these."""


def _workspace(runtime: Runtime, state: State) -> Workspace:
    recipe, lock = locked(runtime)
    root = runtime.folder / f"editable-{digest_of(str(runtime.folder))[:8]}"
    return Workspace(recipe, lock, ensure_toolchain(recipe, lock), root, state.release_folder)


def prepare(runtime: Runtime, state: State) -> None:
    """Start the workspace again, from the source that the installed engine was built from."""
    fill_workspace(_workspace(runtime, state), require_manifest(dist_info_of(runtime)).patches)


def sync(runtime: Runtime, state: State) -> bool:
    """Copy the checkout's C++ into the workspace, patched. False if a whole build is needed."""
    space = _workspace(runtime, state)
    patches = require_manifest(dist_info_of(runtime)).all_patches
    if not space.source.is_dir() or state.setup != setup_digest(space.recipe, state.checkout):
        progress.note("the build's own files have changed, so the engine is built again")
        return False
    fresh = space.root / "edited"
    earlier = set(files_under(fresh, fresh))
    remove(fresh)
    names = [name for name in names_in(state.checkout) if is_code(space.recipe, name)]
    write_files({name: read_file(state.checkout, name) for name in names}, fresh)
    for patch in patches:
        if problem := _misfit(patch, space, state.checkout, fresh):
            progress.note(f"{problem}, so the engine is built again")
            return False
    now = files_under(fresh, fresh)
    texts = {name: read_file(fresh, name) for name in earlier | set(now)}
    changed = {name: text for name, text in texts.items() if text != read_file(space.source, name)}
    for name, text in changed.items():
        old = read_file(space.source, name)
        if not (old and text) or _READ_BY_CMAKE.findall(old) != _READ_BY_CMAKE.findall(text):
            _configured(space).unlink(missing_ok=True)
    write_files(changed, space.source)
    return True


def _misfit(patch: Patch, space: Workspace, checkout: Path, code: Path) -> str | None:
    """Apply the patch's changes to the C++ in the folder `code`, or say why it no longer fits."""
    if any(premise.broken_in(checkout) for premise in read_header(patch).assumes):
        return f"a premise of {patch.name} is no longer true"
    paths = {change.path for change in parse_patch(patch) if is_code(space.recipe, change.path)}
    try:
        if not is_applied(patch, code, only=paths):
            apply_patch(patch, code, only=paths)
    except PatchError:
        return f"{patch.name} no longer applies"
    return None


def _configured(space: Workspace) -> Path:
    return space.root / "configured"


def rebuild(runtime: Runtime, state: State, scheduler: Scheduler) -> tuple[list[str], list[str]]:
    """Returns the files that were compiled, and the libraries that were replaced."""
    space = _workspace(runtime, state)
    space.log.unlink(missing_ok=True)
    if _configured(space).exists():
        space = with_units(space)
    else:
        remove(space.root / "borrowed")
        space = configure(space, state.defines)
        _configured(space).touch()
    compiler, prefix = UnitCompiler(space, scheduler), space.root / "installed"
    # ninja knows no headers here, so it is left only the objects that are known to be current.
    for unit in space.units:
        cached = compiler.cached(unit)
        if not (cached and unit.object.exists() and filecmp.cmp(cached, unit.object, False)):
            unit.object.unlink(missing_ok=True)
    # CMake would skip a library that has the time of the installed one to the second.
    remove(prefix)
    build_and_install(compiler, prefix)
    replaced = []
    for name, file in files_under(package_folder(space.recipe, prefix), prefix).items():
        place = runtime.site / name
        ours = place.parent.resolve().is_relative_to(runtime.folder) and not place.is_symlink()
        if ours and not (place.exists() and filecmp.cmp(file, place, False)):
            # A new file, so that a running engine keeps the library that it has loaded.
            with staged(place) as partial:
                shutil.copy(file, partial)
            replaced.append(name)
    rewrite_record(dist_info_of(runtime), [runtime.site / name for name in replaced])
    return sorted(compiler.compiled), sorted(replaced)
