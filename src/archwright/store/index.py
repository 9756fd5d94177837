"""Finds files on a Python package index."""

import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import Cpu
from archwright.store import mirrors, network
from archwright.store.pins import Pin

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

MAX_PAGE_BYTES = 64 << 20


@dataclass(frozen=True)
class Platform:
    """What a wheel must fit."""

    cpu: Cpu
    python: str = "3.12"
    glibc: str = "2.39"

    @property
    def tag(self) -> str:
        return f"manylinux_{self.glibc.replace('.', '_')}_{self.cpu}"

    def best_wheel(self, file_names: Iterable[str]) -> str | None:
        newest = int(self.glibc.split(".")[1])
        systems = [f"manylinux_2_{minor}" for minor in range(newest, 4, -1)]
        systems += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
        platforms = [f"{system}_{self.cpu}" for system in systems]
        python = tuple(map(int, self.python.split(".")[:2]))
        interpreter = f"cp{python[0]}{python[1]}"
        order = [
            *tags.cpython_tags(python, [interpreter], platforms),
            *tags.compatible_tags(python, interpreter, platforms),
        ]
        worth = {tag: -position for position, tag in enumerate(order)}
        fitting = []
        for name in file_names:
            try:
                _, _, build, wheel_tags = parse_wheel_filename(name)
            except (InvalidWheelFilename, InvalidVersion):
                continue
            fitting += [(worth[tag], build, name) for tag in wheel_tags if tag in worth]
        return max(fitting)[2] if fitting else None


def project_files(name: str, index: str | None = None) -> "list[DistributionPackage]":
    address = mirrors.python_index(index)
    if (files := files_at(address, name)) is None:
        raise InputError(
            f"the index {mirrors.without_credentials(address)} has no package {name!r}"
        )
    return files


def page_address(address: str, name: str) -> str:
    return f"{address.rstrip('/')}/{canonicalize_name(name)}/"


def files_at(address: str, name: str) -> "list[DistributionPackage] | None":
    """A package's files on the index at `address`, or None if it has no such package."""
    import pypi_simple  # With its HTML parser, it would slow the start of every command.

    page, body, accept = page_address(address, name), io.BytesIO(), pypi_simple.ACCEPT_ANY
    try:
        reply = network.download(
            page, body, f"the page of {name}", limit=MAX_PAGE_BYTES, headers={"Accept": accept}
        )
    except network.RefusedError as error:
        if error.status == 404:
            return None
        raise
    try:
        if body.tell() > MAX_PAGE_BYTES:
            raise ValueError(f"the page is larger than the limit of {MAX_PAGE_BYTES >> 20} MB")
        if "json" in reply.headers.get("Content-Type", ""):
            data = json.loads(body.getvalue())
            return pypi_simple.ProjectPage.from_json_data(data, reply.url).packages
        return pypi_simple.ProjectPage.from_html(name, body.getvalue(), reply.url).packages
    except (ValueError, RecursionError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise ArchwrightError(
            mirrors.without_credentials(f"cannot read {name} on the index {address} ({error})"),
            fix="Check that this is the address of a simple package index, of version 1.",
        ) from None


def find(requirement: Requirement, platform: Platform | None, index: str | None = None) -> Pin:
    """The newest wheel for `platform` that meets `requirement`; the sdist if `platform` is None."""
    releases: dict[Version, dict[str, DistributionPackage]] = {}
    exact = any(
        each.operator in ("==", "===") and "*" not in each.version for each in requirement.specifier
    )
    for file in project_files(requirement.name, index):
        try:
            version = Version(file.version or "")
        except InvalidVersion:
            continue
        if not file.is_yanked or exact:
            releases.setdefault(version, {})[file.filename] = file
    for version in sorted(requirement.specifier.filter(releases), reverse=True):
        files = releases[version]
        sdist = next((name for name in files if name.endswith(".tar.gz")), None)
        if chosen := platform.best_wheel(files) if platform else sdist:
            if "sha256" not in files[chosen].digests:
                raise ArchwrightError(f"the index gives no SHA-256 for {chosen}")
            return Pin(
                name=canonicalize_name(requirement.name),
                version=str(version),
                file=chosen,
                sha256=files[chosen].digests["sha256"],
                size=files[chosen].size,
                index=index,
            )
    kind = f"{platform.cpu} wheel for Python {platform.python}" if platform else "sdist"
    newest = ", ".join(map(str, sorted(releases)[-5:]))
    raise InputError(f"the index has no {kind} of {requirement} (newest releases: {newest})")
