"""Finds files on a Python package index."""

from collections.abc import Iterable
from dataclasses import dataclass

import pypi_simple
from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import Cpu
from archwright.store import mirrors
from archwright.store.pins import Pin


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


def project_files(name: str, index: str | None = None) -> list[pypi_simple.DistributionPackage]:
    address = mirrors.python_index(index)
    shown = mirrors.without_credentials(address)
    try:
        with pypi_simple.PyPISimple(address, session=mirrors.http_session()) as client:
            return client.get_project_page(name, timeout=60).packages
    except pypi_simple.NoSuchProjectError:
        raise InputError(f"the index {shown} has no package {name!r}") from None
    except (OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
        raise ArchwrightError(
            f"cannot read {name} on the index {shown}: {mirrors.without_credentials(str(error))}",
            fix="Check the network, HTTPS_PROXY and SSL_CERT_FILE, or set PIP_INDEX_URL.",
        ) from None


def find(requirement: Requirement, platform: Platform | None, index: str | None = None) -> Pin:
    """The newest wheel for `platform` that meets `requirement`; the sdist if `platform` is None."""
    releases: dict[Version, dict[str, pypi_simple.DistributionPackage]] = {}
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
