"""Installs locked conda-forge packages, without a solver and without running their scripts."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import rattler
from rattler.exceptions import InstallerError
from rattler.package_cache import PackageCache, ValidationMode

from archwright.core.errors import ArchwrightError
from archwright.store import cache, downloads
from archwright.store.pins import Pin


def install_conda(pins: Sequence[Pin], prefix: Path, final_prefix: Path | None = None) -> None:
    """Fill `prefix`, for any CPU. Paths inside the files name `final_prefix` if it is given."""
    files = downloads.fetch_all(pins)
    subdir = next(pin.subdir for pin in pins if pin.subdir and pin.subdir != "noarch")
    # An unpacked package whose files do not match their hashes is unpacked again.
    checked = PackageCache.new_layered([cache.area("conda")], False, ValidationMode.full())

    async def install() -> None:
        await rattler.install(
            [await rattler.RepoDataRecord.from_package_archive(file) for file in files],
            prefix,
            package_cache=checked,
            platform=rattler.Subdir(subdir),
            execute_link_scripts=False,
            show_progress=False,
            alternative_target_prefix=final_prefix,
        )

    try:
        asyncio.run(install())
    except InstallerError as error:
        raise ArchwrightError(f"cannot install conda packages in {prefix}: {error}") from None
