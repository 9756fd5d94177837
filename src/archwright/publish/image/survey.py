"""What a base image holds, found by reading its layers: its glibc and its Debian packages."""

import re
import tarfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import zstandard
from packageurl import PackageURL

from archwright.core.errors import InputError
from archwright.core.files import MAX_TEXT_BYTES
from archwright.core.models import Model, read_model
from archwright.publish.image import oci
from archwright.store import cache

_STATUS = "var/lib/dpkg/status"
_RELEASE = "usr/lib/os-release"
_LIBC = re.compile(r"(usr/)?lib(64|/[^/]+)?/libc(\.so\.6|-2\.\d+\.so)")


class Survey(Model):
    format: int = 1
    unpacked: int
    """The size of all its tar files."""
    glibc: str | None
    packages: tuple[str, ...]
    """Package URLs. Empty for a system that does not use dpkg."""


def survey(image: oci.OciImage) -> Survey:
    def write(folder: Path) -> None:
        (folder / "survey.json").write_text(_read(image).model_dump_json())

    key = "survey-" + image.manifest.digest.removeprefix("sha256:")
    path = cache.ensure("bases", key, write) / "survey.json"
    return read_model(Survey, path)


def _read(image: oci.OciImage) -> Survey:
    found: dict[str, bytes] = {}
    unpacked = 0
    for layer in image.layers:
        try:
            with ExitStack() as stack:
                archive = stack.enter_context(tarfile.open(None, "r|*", _open(layer, stack)))
                found.update(_wanted(archive))
                unpacked += archive.offset
        except (tarfile.TarError, zstandard.ZstdError) as error:
            raise InputError(f"cannot read the base's layer {layer.digest}: {error}") from None
    minors = [int(minor) for minor in re.findall(rb"GLIBC_2\.(\d+)", found.get("libc", b""))]
    stated = re.search(rb"release version 2\.(\d+)", found.get("libc", b""))
    minor = int(stated[1]) if stated else max(minors, default=None)
    system = re.search(rb'^ID="?(\w+)', found.get(_RELEASE, b""), re.MULTILINE)
    status = found.get(_STATUS, b"").decode(errors="replace")
    return Survey(
        unpacked=unpacked,
        glibc=f"2.{minor}" if minor else None,
        packages=tuple(_packages(status, system[1].decode() if system else "debian")),
    )


def _open(layer: oci.Blob, stack: ExitStack) -> IO[bytes]:
    assert isinstance(layer.content, Path)
    file = stack.enter_context(layer.content.open("rb"))
    if layer.media_type.endswith("zstd"):
        return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
    return file


def _wanted(archive: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    for member in archive:
        name = member.name.removeprefix("./").lstrip("/")
        name = "libc" if _LIBC.fullmatch(name) else name
        wanted = name in (_STATUS, _RELEASE, "libc") and member.isfile()
        if wanted and (stream := archive.extractfile(member)):
            yield name, stream.read(MAX_TEXT_BYTES)


def _packages(status: str, system: str) -> Iterator[str]:
    for paragraph in status.split("\n\n"):
        fields = dict(re.findall(r"^(\S+): (.+)$", paragraph, re.MULTILINE))
        if "Package" in fields and fields.get("Status", "").endswith((" installed", " unpacked")):
            qualifiers = {"arch": fields.get("Architecture", "all")}
            yield str(
                PackageURL("deb", system, fields["Package"], fields.get("Version"), qualifiers)
            )
