"""Rebuilds a wheel from the manifest inside it, with nothing compiled reused, and compares."""

from dataclasses import dataclass
from pathlib import Path

from archwright.binary.compare import Difference, compare_wheels
from archwright.builder.pipeline import build_wheel
from archwright.builder.request import Request
from archwright.core.errors import InputError
from archwright.core.files import remove, sha256_file
from archwright.core.machine import host_cpu
from archwright.core.models import validate
from archwright.core.scheduler import Scheduler
from archwright.recipe.catalog import release_folder, user_recipes
from archwright.recipe.manifest import require_manifest
from archwright.source.custom.changes import restore_wheel
from archwright.source.custom.trees import restore_tree
from archwright.source.kernel_selection import Needs, select_models
from archwright.store import cache

_COMPILED_AREAS = ("objects", "extensions", "retarget", "results")


@dataclass(frozen=True)
class Verdict:
    sha256: str
    rebuilt_sha256: str
    differences: list[Difference]
    kept: Path | None
    """The rebuilt wheel, if it differs."""

    @property
    def same(self) -> bool:
        return self.sha256 == self.rebuilt_sha256


def request_from(wheel: Path, source: str | None = None) -> Request:
    """What made `wheel`. `source` says where a custom build's source is, if not in the cache."""
    manifest = require_manifest(wheel, any_name=True)
    recipe, lock = manifest.recipe, manifest.lock
    if manifest.made_by != "build" or not (recipe and lock):
        raise InputError(
            f"{wheel.name} was retargeted, not built",
            fix="Run `archwright retarget` on the official wheel again, and compare the hashes.",
        )
    if manifest.host != host_cpu():
        raise InputError(
            f"{wheel.name} was built on {manifest.host}, whose compilers may make other bytes",
            fix=f"Verify it on an {manifest.host} machine.",
        )
    if lock.digest != manifest.lock_digest:
        raise InputError(f"the lock in {wheel.name} does not match its digest")
    if lock.custom:
        if lock.custom.source:
            restore_tree(lock.custom.source, source)
        for tree in lock.custom.externals.values():
            restore_tree(tree, None)
        restore_wheel(recipe, lock)
    # A release without a folder inherits what its provisional recipes did.
    folder = release_folder(recipe.folder or recipe.engine) or user_recipes() / recipe.engine
    rehearsed = {
        name: validate(Needs, needs, f"the manifest in {wheel}")
        for name, needs in (manifest.rehearsed or {}).items()
    }
    selection = select_models(folder, manifest.models, rehearsed) if manifest.models else None
    return Request(recipe, lock, manifest.patches, folder, selection, manifest.host)


def verify_wheel(wheel: Path, scheduler: Scheduler, source: str | None = None) -> Verdict:
    request, digest = request_from(wheel, source), sha256_file(wheel)
    out = cache.area("work") / f"verify-{digest[:16]}"
    with cache.exclusive(out), cache.emptied(*_COMPILED_AREAS):
        built = build_wheel(request, out, scheduler)
        if built.sha256 != digest:
            return Verdict(digest, built.sha256, compare_wheels(wheel, built.wheel), built.wheel)
        remove(out)
    return Verdict(digest, digest, [], None)
