"""Adds Python-only patches to a finished wheel or environment, and records them."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.version import Version

from archwright.binary import wheel_writer
from archwright.binary.record import RecordEntry, entry_for, read_record, record_bytes
from archwright.binary.wheel import Wheel
from archwright.binary.wheel_writer import Content, FromWheel
from archwright.builder.assemble import files_under, package_folder
from archwright.builder.editable.state import read_state
from archwright.builder.installed import changed_record
from archwright.builder.request import custom_label
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.text import listed
from archwright.environment.create import write_hook
from archwright.environment.layout import Runtime, locked
from archwright.environment.patched import change_files
from archwright.recipe.lock import Custom, Lock
from archwright.recipe.manifest import FILE_NAME, Manifest, require_manifest
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch
from archwright.source.custom.patches import load_patch
from archwright.source.custom.repair import repair_patch
from archwright.source.diffs import parse_patch
from archwright.source.patching import apply_patch, is_among, is_applied, read_file, write_files
from archwright.store import cache

_NOT_INSTALLED = re.compile(r"(tests|docs|examples|benchmarks|docker|\.[^/]+)/.*|[^/]*\.md")


def amend_wheel(wheel: Path, places: Sequence[str], out: Path = Path("wheels")) -> Path:
    """Write the wheel with these patches into the folder `out`, under a version of its own.

    If there is no patch that it lacks, the result is `wheel` itself.
    """
    if not places:
        return wheel
    manifest = require_manifest(wheel)
    recipe, lock = locked(manifest)
    with (
        progress.step(f"Patching {wheel.name}"),
        Wheel(wheel) as old,
        tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="amend-") as name,
    ):
        folder = Path(name)
        patches = [load_patch(place) for place in places]
        touched = {path for patch in patches for path in _paths(repair_patch(patch, folder))}
        for path in touched & old.members.keys():
            old.extract(path, folder / path)
        if not (added := _apply(recipe, patches, folder, _recorded(lock))):
            return wheel
        manifest = _amended(manifest, added)
        dist_info = wheel_writer.dist_info_name(manifest.package, manifest.version)
        members: dict[str, Content] = {
            path.replace(old.dist_info, dist_info, 1): FromWheel(old, path)
            for path in old.members.keys() - touched
        }
        members |= files_under(folder, folder)
        metadata = old.read(f"{old.dist_info}/METADATA")
        members[f"{dist_info}/METADATA"] = wheel_writer.with_version(metadata, manifest.version)
        members[f"{dist_info}/{FILE_NAME}"] = manifest.to_bytes()
        return wheel_writer.write_wheel(out / _renamed(wheel.name, manifest), members)


def amend_runtime(runtime: Runtime, places: Sequence[str]) -> tuple[Patch, ...]:
    """Patch the installed engine, and return the patches that it did not have already."""
    patches = [load_patch(place) for place in places]
    if state := read_state(runtime):
        raise InputError(
            f"{runtime.folder} runs the code in {state.checkout}, which archwright never changes",
            fix="Apply the patch there, with `git apply`.",
        )
    with (
        cache.exclusive(runtime.folder),
        tempfile.TemporaryDirectory(dir=cache.area("work"), prefix="amend-") as name,
    ):
        write_hook(runtime, runtime.record())
        manifest, site, folder = runtime.manifest(), runtime.site, Path(name)
        recipe, lock = locked(manifest)
        touched = {path for patch in patches for path in _paths(repair_patch(patch, site), recipe)}
        write_files({path: read_file(site, path) for path in touched}, folder)
        if not (added := _apply(recipe, patches, folder, _recorded(lock))):
            return ()
        files = {
            path: (folder / path).read_bytes() if (folder / path).exists() else None
            for patch in added
            for path in _paths(patch, recipe)
        }
        wheel, more = runtime.record().wheel, {}
        old = new = wheel_writer.dist_info_name(manifest.package, manifest.version)
        if isinstance(manifest, Manifest):
            manifest = _amended(manifest, added)
            new = wheel_writer.dist_info_name(manifest.package, manifest.version)
            wheel = _renamed(wheel, manifest)
            files |= _moved_dist_info(site / old, new, manifest)
        else:
            official = manifest.model_copy(update={"lock": _with_patches(lock, added)})
            more[runtime.official_path] = official.model_dump_json(indent=1).encode()
        files[f"{new}/RECORD"] = _record_with(site / old, files, f"{new}/RECORD")
        record = changed_record(runtime, wheel, [patch.sha256 for patch in added])
        change_files(runtime, {site / path: files[path] for path in files} | more, record)
    return added


def _moved_dist_info(old: Path, new: str, manifest: Manifest) -> dict[str, bytes | None]:
    contents = {name: path.read_bytes() for name, path in files_under(old, old).items()}
    contents["METADATA"] = wheel_writer.with_version(contents["METADATA"], manifest.version)
    contents[FILE_NAME] = manifest.to_bytes()
    gone: dict[str, bytes | None] = {f"{old.name}/{name}": None for name in contents}
    return gone | {f"{new}/{name}": content for name, content in contents.items()}


def _record_with(dist_info: Path, files: Mapping[str, bytes | None], own_name: str) -> bytes:
    """The package's RECORD after these changes, so that pip can still uninstall it."""
    rows = {name: row for name, row in read_record(dist_info).items() if name not in files}
    rows |= {name: entry_for(name, new) for name, new in files.items() if new is not None}
    rows[own_name] = RecordEntry(own_name, None, None)
    return record_bytes(rows[name] for name in sorted(rows))


def _recorded(lock: Lock) -> tuple[Patch, ...]:
    return lock.custom.patches if lock.custom else ()


def _paths(patch: Patch, recipe: Recipe | None = None) -> set[str]:
    """The files that a patch changes; with `recipe`, only those in its package."""
    paths = {change.path for change in parse_patch(patch)}
    return {path for path in paths if not recipe or _in_package(recipe, path)}


def _in_package(recipe: Recipe, path: str) -> bool:
    return Path(path).is_relative_to(package_folder(recipe, Path()))


def _apply(
    recipe: Recipe, patches: Sequence[Patch], folder: Path, earlier: Sequence[Patch]
) -> tuple[Patch, ...]:
    """Apply the patches to a scratch copy of the package, and return those that were new to it."""
    added: list[Patch] = []
    for given in patches:
        patch = repair_patch(given, folder)
        own = _paths(patch, recipe)
        if others := sorted(p for p in _paths(patch) - own if not _NOT_INSTALLED.fullmatch(p)):
            raise InputError(
                f"{patch.name} is not only Python: it changes {listed(others, 3)}",
                fix="Pass it to `archwright build`, which compiles only what it changes.",
            )
        if not own:
            raise InputError(f"{patch.name} changes no file that is installed")
        if is_among(patch, [*earlier, *added]) or is_applied(patch, folder, only=own):
            progress.note(f"{patch.name} has been applied already")
        else:
            apply_patch(patch, folder, only=own)
            added.append(patch)
    return tuple(added)


def _with_patches(lock: Lock, patches: Sequence[Patch]) -> Lock:
    custom = lock.custom or Custom()
    custom = custom.model_copy(update={"patches": (*custom.patches, *patches)})
    return lock.model_copy(update={"custom": custom})


def _amended(manifest: Manifest, patches: Sequence[Patch]) -> Manifest:
    """The manifest and version that a build with these patches would have had."""
    recipe, lock = locked(manifest)
    lock, old = _with_patches(lock, patches), Version(manifest.version)
    labels = re.sub(r"\.custom\.h\w+", "", old.local or "").split(".")[2:-1]
    version = recipe.version(*labels, custom_label(lock), public=old.public)
    changes = {"lock": lock, "lock_digest": lock.digest, "version": version}
    return manifest.model_copy(update=changes)


def _renamed(wheel: str, manifest: Manifest) -> str:
    tag = "-".join(wheel.removesuffix(".whl").split("-")[-3:])
    return wheel_writer.wheel_name(manifest.package, manifest.version, tag)
