"""Adds to a warm archive without losing what it has, and finds the archives that fit a wheel."""

import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from archwright.core.errors import InputError
from archwright.environment.create import write_hook
from archwright.environment.layout import Runtime
from archwright.environment.registry import read_registry, remember_archive
from archwright.environment.warm_archive import (
    KERNELS,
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
            files = _merged({name: Path(work, name) for name in old.files}, files)
            models, gpu = [*old.models, *models], gpu or old.gpu
        write_warm(archive, manifest, _merged(files, new), tuple(sorted(set(models))), gpu)
    remember_archive(archive)
    write_hook(runtime, runtime.record())  # It compiles the parts that a module still lacks.
    return unpack_warm(archive, runtime, manifest)


def _merged(old: Mapping[str, Path], new: Mapping[str, Path]) -> dict[str, Path]:
    """Of two builds of a FlashInfer module, the larger has more of its parts."""
    fuller = {
        name: old[name]
        for name in old.keys() & new.keys()
        if name.startswith(KERNELS) and old[name].stat().st_size > new[name].stat().st_size
    }
    return {**old, **new, **fuller}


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
