"""Everything that decides the bytes of a wheel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.requirements import Requirement

from archwright import binary, builder, plan, recipe, retarget, source, toolchain
from archwright.binary.fatbin import read_modules
from archwright.core.errors import InputError
from archwright.core.files import digest_of, tree_digest
from archwright.core.machine import Cpu, host_cpu
from archwright.core.resources import data_folder
from archwright.recipe.loading import RecipeFile
from archwright.recipe.lock import Custom, Lock
from archwright.recipe.manifest import Patch
from archwright.recipe.model import Recipe
from archwright.retarget.assembler import toolkit_for
from archwright.source.custom.changes import Changes, locked
from archwright.source.kernel_selection import Needs, Selection, select_models
from archwright.source.patch_header import read_header
from archwright.source.prepare import official_files
from archwright.store import index
from archwright.store.index import Platform
from archwright.store.pins import Pin


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    lock: Lock
    patches: tuple[Patch, ...]
    release_folder: Path
    selection: Selection | None
    host: Cpu

    @property
    def label(self) -> str:
        """What tells this wheel from the recipe's own, such as `gptoss` or `custom.h1a2b3c4d`."""
        labels = [self.selection.label] if self.selection else []
        if self.lock.custom:
            labels.append(custom_label(self.lock))
        return ".".join(labels)

    @property
    def version(self) -> str:
        source = self.lock.custom and self.lock.custom.source
        labels = filter(None, [self.label])
        return self.recipe.version(*labels, public=source.version if source else None)

    @property
    def lock_name(self) -> str:
        """The file name for the lock of a build from the user's own source."""
        return f"{self.recipe.name}-{self.label}.lock.json"

    @property
    def defines(self) -> dict[str, str]:
        return self.selection.cmake_defines if self.selection else {}

    @property
    def digest(self) -> str:
        patches = [patch.sha256 for patch in self.patches]
        recipe = self.recipe.model_dump(mode="json")
        return digest_of(
            [recipe, self.lock.digest, patches, repr(self.selection), self.host, builder_digest()]
        )


def custom_label(lock: Lock) -> str:
    """The part of a version that tells the user's own changes apart."""
    return f"custom.h{lock.digest[:8]}"


def request_for(
    file: RecipeFile,
    models: Sequence[str] = (),
    host: Cpu | None = None,
    changes: Changes | None = None,
    rehearsed: Mapping[str, Needs] | None = None,
) -> Request:
    recipe = file.recipe
    if recipe.planned_only:
        raise InputError(
            f"the recipe for {recipe.engine} is locked with a stand-in for torch {recipe.torch}, "
            "so it can be planned but not built",
            fix="Extend it in a recipe of your own that locks the real torch; see docs/recipes.md.",
        )
    return request_to_plan(file, models, host, changes, rehearsed)


def request_to_plan(
    file: RecipeFile,
    models: Sequence[str] = (),
    host: Cpu | None = None,
    changes: Changes | None = None,
    rehearsed: Mapping[str, Needs] | None = None,
) -> Request:
    """`request_for`, also for a recipe that can only be planned."""
    selection = select_models(file.release_folder, models, rehearsed) if models else None
    changes = changes or Changes()
    lock = locked(file, changes)
    custom = lock.custom or Custom()
    recipe = custom.recipe or file.recipe.without_places()
    patches = tuple(patch for patch in file.patches() if patch.name not in custom.dropped)
    if selection and all(read_header(patch).kind != "models" for patch in patches):
        raise InputError(
            "--models needs the patch that leaves kernels out, which does not fit this source",
            fix="Leave out --models.",
        )
    if custom.recipe and not changes.lock:
        lock = _with_assembler(recipe, lock)
    return Request(recipe, lock, patches, file.release_folder, selection, host or host_cpu())


def _with_assembler(recipe: Recipe, lock: Lock) -> Lock:
    """Another wheel than the release's may hold PTX that the locked ptxas does not know."""
    if not (lock.official and (needed := assembler_for(recipe, lock.official))):
        return lock
    wanted, hosts = Requirement(needed), dict(lock.hosts)
    for cpu, tools in lock.hosts.items():
        if not (tools.assembler and wanted.specifier.contains(tools.assembler.version)):
            pin = index.find(wanted, Platform(cpu, recipe.python, recipe.compiler.glibc))
            hosts[cpu] = tools.model_copy(update={"assembler": pin})
    return lock.model_copy(update={"hosts": hosts})


def assembler_for(recipe: Recipe, wheel: Pin) -> str | None:
    """The package whose ptxas knows all the PTX that the recipe reuses from `wheel`.

    It is the recipe's own if that will do, since modules are cached by their assembler's version.
    """
    official = official_files(wheel)
    libraries = (
        official / f"{name.replace('.', '/')}.abi3.so" for name in recipe.project.extensions
    )
    versions = [
        image.version
        for library in filter(Path.is_file, libraries)
        for module in read_modules(library)
        for image in module.images
        if image.kind == "ptx"
    ]
    if not versions:
        return None
    needed, own = toolkit_for(max(versions), recipe.target)[0], recipe.packages.assembler or ""
    return own if own.startswith(needed.removesuffix("*")) else needed


@cache
def builder_digest() -> str:
    """Of archwright's own code and CMake files, so that an upgrade reuses no stale result."""
    packages = (binary, builder, plan, recipe, retarget, source, toolchain)
    folders = [Path(package.__path__[0]) for package in packages]
    return digest_of([tree_digest(folder) for folder in (*folders, data_folder("cmake"))])
