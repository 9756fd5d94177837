"""Adds to a warm archive without losing what it has, and finds the archives that fit a wheel."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from archwright.core.errors import InputError
from archwright.environment.layout import Runtime
from archwright.environment.registry import read_registry, remember_archive
from archwright.environment.warm_archive import (
    WarmIndex,
    archive_name,
    check_warm,
    extract_warm,
    kernel_name,
    require_archive_place,
    unpack_warm,
    write_warm,
)
from archwright.store import cache
from archwright.wheels.official import WheelInfo


def require_growable(archive: Path, manifest: WheelInfo) -> None:
    """Refuse a file that is in the way and cannot be added to."""
    require_archive_place(archive)
    if archive.is_file() and archive.stat().st_size:
        try:
            check_warm(archive, manifest)
        except InputError as error:
            fix = "Choose another name with --out, or move it away."
            raise InputError(f"{error.message}, so it was left alone", fix=fix) from None


def grow(
    archive: Path, runtime: Runtime, new: Mapping[str, Path], models: list[str], gpu: str | None
) -> WarmIndex:
    """Add `new`, and all that the environment has, to the archive; then that to the environment."""
    manifest, caches = runtime.manifest(), runtime.warm / "caches"
    files = {kernel_name(file): file for file in runtime.warmed.values()}
    files |= {str(f.relative_to(runtime.warm)): f for f in caches.rglob("*") if f.is_file()}
    with cache.exclusive(archive), tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as work:
        if archive.is_file() and archive.stat().st_size:
            old = extract_warm(archive, Path(work), manifest)
            files = {name: Path(work, name) for name in old.files} | files
            models, gpu = [*old.models, *models], gpu or old.gpu
        write_warm(archive, manifest, files | dict(new), tuple(sorted(set(models))), gpu)
    remember_archive(archive)
    return unpack_warm(archive, runtime, manifest)


def archives_for(manifest: WheelInfo, wheels: Path) -> list[Path]:
    """The archives that fit: here, beside the wheels, and wherever `warm` has written one."""
    name, found = archive_name(manifest), []
    for path in dict.fromkeys(
        [(wheels / name).resolve(), Path(name).resolve(), *read_registry().archives]
    ):
        with suppress(InputError):
            check_warm(path, manifest)
            found.append(path)
    return found
