"""Adds Python-only patches to a finished wheel or environment, and records them."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from packaging.version import Version

from archwright.binary import wheel_writer
from archwright.binary.wheel import Wheel
from archwright.binary.wheel_writer import Content, FromWheel
from archwright.builder.assemble import files_under, package_folder
from archwright.builder.editable.state import read_state
from archwright.builder.installed import mark_changed, rewrite_record
from archwright.builder.request import custom_label
from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import write_atomically
from archwright.core.text import listed
from archwright.environment.layout import Runtime, locked
from archwright.recipe.lock import Custom, Lock
from archwright.recipe.manifest import FILE_NAME, Manifest, require_manifest
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch
from archwright.source.custom.patches import load_patch
from archwright.source.custom.repair import repair_patch
from archwright.source.patching import apply_patch, is_applied, parse_patch, read_file, write_files
from archwright.store import cache

_NOT_INSTALLED = re.compile(r"(tests|docs|examples|benchmarks|docker|\.[^/]+)/.*|[^/]*\.md")


def amend_wheel(wheel: Path, places: Sequence[str], out: Path = Path("wheels")) -> Path:
    """Write the wheel with these patches into the folder `out`, under a version of its own.

    If there is no patch that it lacks, the result is `wheel` itself.
    """
    if not places:
        return wheel
    manifest = require_manifest(wheel)
    recipe, _ = locked(manifest)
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
        if not (added := _apply(recipe, patches, folder)):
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
    with cache.exclusive(runtime.folder):
        manifest, site = runtime.manifest(), runtime.site
        recipe, lock = locked(manifest)
        if not (added := _apply(recipe, patches, site)):
            return ()
        dist_info = site / wheel_writer.dist_info_name(manifest.package, manifest.version)
        changed = [site / path for patch in added for path in _paths(patch, recipe)]
        wheel = runtime.record().wheel
        if isinstance(manifest, Manifest):
            manifest = _amended(manifest, added)
            changed += files_under(dist_info, site).values()
            new = wheel_writer.dist_info_name(manifest.package, manifest.version)
            dist_info = dist_info.rename(site / new)
            metadata = (dist_info / "METADATA").read_bytes()
            metadata = wheel_writer.with_version(metadata, manifest.version)
            write_atomically(dist_info / "METADATA", metadata)
            write_atomically(dist_info / FILE_NAME, manifest.to_bytes())
            changed += files_under(dist_info, site).values()
            wheel = _renamed(wheel, manifest)
        else:
            official = manifest.model_copy(update={"lock": _with_patches(lock, added)})
            write_atomically(runtime.official_path, official.model_dump_json(indent=1))
        rewrite_record(dist_info, changed)
        mark_changed(runtime, wheel, [patch.sha256 for patch in added])
    return added


def _paths(patch: Patch, recipe: Recipe | None = None) -> set[str]:
    """The files that a patch changes; with `recipe`, only those in its package."""
    paths = {change.path for change in parse_patch(patch)}
    return {path for path in paths if not recipe or _in_package(recipe, path)}


def _in_package(recipe: Recipe, path: str) -> bool:
    return Path(path).is_relative_to(package_folder(recipe, Path()))


def _apply(recipe: Recipe, patches: Sequence[Patch], site: Path) -> tuple[Patch, ...]:
    """Apply the patches' changes to the package in `site`. If one fails, none is kept."""
    added: list[Patch] = []
    before: dict[str, str | None] = {}
    try:
        for given in patches:
            patch = repair_patch(given, site)
            own = _paths(patch, recipe)
            if others := sorted(p for p in _paths(patch) - own if not _NOT_INSTALLED.fullmatch(p)):
                raise InputError(
                    f"{patch.name} is not only Python: it changes {listed(others, 3)}",
                    fix="Pass it to `archwright build`, which compiles only what it changes.",
                )
            if not own:
                raise InputError(f"{patch.name} changes no file that is installed")
            if is_applied(patch, site, only=own):
                progress.note(f"{patch.name} has been applied already")
                continue
            before = {path: read_file(site, path) for path in own} | before
            apply_patch(patch, site, only=own)
            added.append(patch)
    except BaseException:
        write_files(before, site)
        raise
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
