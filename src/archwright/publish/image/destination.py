"""Checks that writing an image replaces nothing but an earlier image of archwright's."""

import json
import re
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.files import MAX_TEXT_BYTES, require_replaceable
from archwright.publish.image import oci
from archwright.wheels.attestations import PROVENANCE, SBOM

_KIND = "an image that archwright wrote"
_UNREADABLE = (OSError, tarfile.TarError, ValueError, LookupError, TypeError)
_OUR_ATTESTATION = re.compile(rb'"urn:archwright"|"archwright:arch"')


def is_archive(out: Path) -> bool:
    return out.suffix.lower() == ".tar"


def check_destination(out: Path) -> None:
    """Refuse `out` if it, or the SBOM or provenance beside it, holds something else."""
    if not out.name or out.name == "..":
        raise InputError(f"name a folder or a .tar file for the image, not {out}")
    if is_archive(out):
        require_replaceable(out, _KIND, _is_our_archive)
    elif out.exists() and not (out.is_dir() and _is_our_folder(out)):
        raise InputError(f"{out} exists and is not {_KIND}", fix="Choose another --out.")
    for suffix in (SBOM, PROVENANCE):
        require_replaceable(
            out.with_name(out.name + suffix),
            "a file that archwright wrote",
            lambda path: bool(_OUR_ATTESTATION.search(_start_of(path))),
        )


def _is_our_folder(folder: Path) -> bool:
    files = (str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())
    try:
        return not any(folder.iterdir()) or _is_export(files, lambda name: _start_of(folder / name))
    except _UNREADABLE:
        return False


def _is_our_archive(path: Path) -> bool:
    def read(name: str) -> bytes:
        stream = archive.extractfile(name)
        return stream.read(MAX_TEXT_BYTES) if stream else b""

    try:
        with tarfile.open(path, "r:") as archive:
            return _is_export(archive.getnames(), read)
    except _UNREADABLE:
        return False


def _is_export(files: Iterable[str], read: Callable[[str], bytes]) -> bool:
    """Whether these are the files of one image and no more, listed as `export_image` lists them.

    `docker save` writes the same file names, but not our canonical JSON.
    """
    texts = [read("index.json"), read("manifest.json")]
    index, for_docker = documents = list(map(json.loads, texts))
    (top,), (listed,) = index["manifests"], for_docker
    own = {"index.json", "manifest.json", "oci-layout", listed["Config"], *listed["Layers"]}
    own.add("blobs/" + str(top["digest"]).replace(":", "/"))
    return texts == list(map(oci.canonical, documents)) and own.issuperset(files)


def _start_of(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(MAX_TEXT_BYTES)
