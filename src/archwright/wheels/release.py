"""A wheel of ours that is about to be published, and what it says of itself."""

from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.binary.wheel import Wheel, require_installable_name
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.gpu.arch import Arch, parse_arch
from archwright.recipe.manifest import Manifest, require_manifest


@dataclass(frozen=True)
class Release:
    path: Path
    sha256: str
    size: int
    manifest: Manifest
    metadata: bytes
    """The METADATA file, byte for byte."""
    requires_python: str | None
    license: str | None

    @property
    def package(self) -> str:
        return canonicalize_name(self.manifest.package)

    @property
    def arch(self) -> Arch:
        return parse_arch(self.manifest.arch)


def read_release(path: Path) -> Release:
    """Read a wheel, and refuse one whose file name, metadata and manifest disagree."""
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
    except (InvalidWheelFilename, InvalidVersion):
        raise InputError(
            f"{path.name!r} is not the file name of a wheel",
            fix="Give it the name that `archwright build` gave it.",
        ) from None
    with Wheel(path) as wheel:
        manifest = require_manifest(path, any_name=True)
        stated = {(wheel.name, wheel.version), (manifest.package, manifest.version)}
        for package, text in stated:
            if canonicalize_name(package) != name or not _is_version(text, version):
                raise InputError(
                    f"{path.name} holds {package} {text}, which is not what it is named"
                )
        require_installable_name(path)
        if not all(tag.platform.endswith(manifest.cpu) for tag in tags):
            raise InputError(f"{path.name} is for {manifest.cpu}, but is not so named")
        return Release(
            path=path,
            sha256=sha256_file(path),
            size=path.stat().st_size,
            manifest=manifest,
            metadata=wheel.read(f"{wheel.dist_info}/METADATA"),
            requires_python=wheel.metadata["Requires-Python"],
            license=wheel.metadata["License-Expression"],
        )


def _is_version(text: str, version: Version) -> bool:
    try:
        return Version(text) == version
    except InvalidVersion:
        return False
