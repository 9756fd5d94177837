"""Replaces the installed package's own files with links into the checkout.

What was built or reused stays in the environment, so the checkout gets no file of ours.
"""

import shutil
from collections.abc import Iterator, Set
from pathlib import Path

from archwright.binary.wheel_writer import dist_info_name
from archwright.builder.assemble import files_under, package_folder
from archwright.builder.installed import rewrite_record
from archwright.core import progress
from archwright.core.files import remove
from archwright.core.text import listed
from archwright.environment.create import make_runtime
from archwright.environment.layout import Runtime, locked
from archwright.environment.upkeep import make_private
from archwright.recipe.manifest import Manifest
from archwright.source.diffs import parse_patch

_HOOK = "_archwright_editable"


def dist_info_of(runtime: Runtime) -> Path:
    manifest = runtime.manifest()
    return runtime.site / dist_info_name(manifest.package, manifest.version)


def replace_engine(runtime: Runtime, wheel: Path) -> None:
    """Install `wheel` in place of the engine, and leave every other package alone."""
    recipe, _ = locked(runtime)
    dist_info = dist_info_of(runtime)
    remove(package_folder(recipe, runtime.site))
    remove(dist_info)
    make_private(make_runtime(wheel, runtime.folder, stages=["engine"]))


def link_checkout(runtime: Runtime, manifest: Manifest, checkout: Path, snapshot: Path) -> None:
    """`snapshot` holds the checkout's files as the installed wheel was built from them."""
    recipe, _ = locked(manifest)
    site, dist_info = runtime.site, dist_info_of(runtime)
    package = package_folder(recipe, site)
    patched = [
        patch.name
        for patch in manifest.patches
        if any(change.path.startswith(f"{package.name}/") for change in parse_patch(patch))
    ]
    if patched:
        progress.note(f"the Python code is your checkout's own, without {listed(patched)}")
    installed = files_under(package, site)
    built = {
        path
        for name, path in installed.items()
        if name in manifest.binaries
        or name == recipe.project.version_file
        or not (snapshot / name).is_file()
    }
    kept = built.union(*(path.parents for path in built))
    links = list(_link(checkout / package.name, snapshot / package.name, package, kept))
    hook = [site / f"{_HOOK}.py", site / f"{_HOOK}.pth"]
    shutil.copyfile(Path(__file__).with_name("hook.py"), hook[0])
    hook[1].write_text(f"import {_HOOK}; {_HOOK}.install({package.name!a}, {str(checkout)!a})\n")
    # With only the links in RECORD, no installer deletes or overwrites a file behind one.
    gone = {name for name, path in installed.items() if path not in built}
    rewrite_record(dist_info, [*links, *hook], without=gone)


def _link(theirs: Path, tracked: Path, ours: Path, kept: Set[Path]) -> Iterator[Path]:
    """Link each folder whole, unless something in it must stay.

    Only what is also in `tracked` is linked: the checkout may hold libraries of an earlier build.
    """
    if ours not in kept:
        remove(ours)
        if tracked.exists():
            ours.symlink_to(theirs)
            yield ours
    elif ours.is_dir():
        for name in sorted({path.name for folder in (tracked, ours) for path in folder.glob("*")}):
            yield from _link(theirs / name, tracked / name, ours / name, kept)
