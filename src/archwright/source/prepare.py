"""A pristine, patched copy of the engine's source, with what its CMake would have cloned."""

import shutil
import tarfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import setuptools_scm

from archwright.binary.wheel import Wheel
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import link_or_copy, remove, tree_digest, write_atomically
from archwright.core.resources import data_folder
from archwright.recipe.lock import Custom, Lock, Tree
from archwright.recipe.manifest import Patch
from archwright.recipe.model import Recipe
from archwright.source.patching import apply_patch, is_applied
from archwright.store import cache, downloads
from archwright.store.pins import Pin
from archwright.toolchain.install import Toolchain


def official_files(pin: Pin) -> Path:
    """The official wheel, unpacked once. Nothing in it may be changed."""

    def unpack(folder: Path) -> None:
        with Wheel(downloads.fetch(pin)) as wheel:
            for name in wheel.members:
                wheel.extract(name, folder / name)

    return cache.ensure("official", pin.sha256, unpack)


def unpack_sdist(sdist: Path, destination: Path) -> None:
    """Unpack the regular files under the sdist's top folder."""
    with tarfile.open(sdist, "r|gz") as archive:
        for member in archive:
            parts = PurePosixPath(member.name).parts[1:]
            if not (member.isfile() and (content := archive.extractfile(member))):
                continue
            if ".." in parts or not parts:
                raise InputError(f"{sdist.name} holds {member.name!r}, outside its top folder")
            file = destination.joinpath(*parts)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.read())
            file.chmod(0o755 if member.mode & 0o100 else 0o644)


def snapshot_of(tree: Tree) -> Path:
    """Where the cache keeps a pinned tree of the user's."""
    return cache.area("sources") / tree.sha256 / "tree"


def copy_tree(tree: Tree, folder: Path) -> None:
    """Copy a pinned tree of the user's from the cache, checking its hash."""
    snapshot = snapshot_of(tree).parent
    shutil.copytree(snapshot_of(tree), folder)
    cache.mark_used(snapshot)
    if tree_digest(folder) != tree.sha256:
        raise ArchwrightError(f"{snapshot} is damaged", fix="Delete it, and build again.")


def pristine_source(recipe: Recipe, lock: Lock, tree: Tree | None, folder: Path) -> None:
    """Fill `folder` with the release's source, or with `tree` and what only an sdist has."""
    release = folder.with_name(f"{folder.name}-release") if tree else folder
    if lock.sdist:
        unpack_sdist(downloads.fetch(lock.sdist), release)
    else:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(data_folder("cmake") / str(recipe.folder), release, ignore=ignored)
    if not tree:
        return
    copy_tree(tree, folder)
    if not (folder / "CMakeLists.txt").is_file():
        raise InputError(
            "the source has no CMakeLists.txt", fix="Give the top folder of a checkout."
        )
    for generated in (release / "PKG-INFO", *release.glob("*.egg-info")):
        remove(folder / generated.name)
        generated.rename(folder / generated.name)
    remove(release)
    if recipe.project.version_file and tree.version:
        setuptools_scm.dump_version(folder, tree.version, recipe.project.version_file)


def prepare_source(recipe: Recipe, lock: Lock, patches: Sequence[Patch], folder: Path) -> None:
    """Fill `folder` with the patched source, in which no external project is cloned.

    Externals that are built from source go to `externals/NAME` beside it.
    """
    custom = lock.custom or Custom()
    pristine_source(recipe, lock, custom.source, folder)
    for patch in patches:
        if not (custom.source and is_applied(patch, folder)):
            apply_patch(patch, folder)
    for patch in custom.patches:
        apply_patch(patch, folder)
    for name, tree in custom.externals.items():
        copy_tree(tree, folder.parent / "externals" / name)
        for patch in tree.patches:
            apply_patch(patch, folder.parent / "externals" / name)
    for name, external in recipe.externals.items():
        if external.cmake and name not in custom.externals:
            if not (custom.source or (folder / external.cmake).is_file()):
                raise InputError(f"externals.{name}.cmake: the source has no {external.cmake}")
            write_atomically(folder / external.cmake, f"# {name} is not built here.\n")


def borrow(recipe: Recipe, lock: Lock, toolchain: Toolchain, folder: Path) -> None:
    """Link what the recipe borrows into `folder`."""
    for name, origin in recipe.project.borrow.items():
        place, _, inner = origin.partition("/")
        if place == "official" and lock.official:
            found = official_files(lock.official) / inner
        elif place in ("site", "cmake"):
            found = (toolchain.site if place == "site" else data_folder("cmake")) / inner
        else:
            raise InputError(f"project.borrow: {origin!r} is not in official/, site/ or cmake/")
        if not found.exists():
            raise InputError(f"project.borrow: there is no {origin}")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if found.is_dir():
            # Real folders, since compilers resolve links and would record the cache's path.
            shutil.copytree(found, folder / name, copy_function=_link, dirs_exist_ok=True)
        else:
            shutil.copyfile(found, folder / name)


def _link(source: str, destination: str) -> None:
    link_or_copy(Path(source), Path(destination))
