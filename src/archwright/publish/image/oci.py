"""Blobs, images and layout folders of the OCI image specification."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.core.files import link_or_copy, read_text
from archwright.core.machine import Cpu
from archwright.core.models import parse_json

CONFIG = "application/vnd.oci.image.config.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")
ARCHITECTURES: dict[Cpu, str] = {"aarch64": "arm64", "x86_64": "amd64"}
"""Each CPU as OCI and Debian name it."""

Json = dict[str, Any]


@dataclass(frozen=True)
class Blob:
    media_type: str
    digest: str
    size: int
    content: Path | bytes

    @classmethod
    def of_bytes(cls, media_type: str, data: bytes) -> "Blob":
        return cls(media_type, f"sha256:{hashlib.sha256(data).hexdigest()}", len(data), data)

    @classmethod
    def of_json(cls, media_type: str, document: Mapping[str, object]) -> "Blob":
        return cls.of_bytes(media_type, canonical(document))

    @property
    def place(self) -> str:
        """The blob's path in a layout."""
        return "blobs/" + self.digest.replace(":", "/")

    def descriptor(self, **more: object) -> Json:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size, **more}


@dataclass(frozen=True)
class OciImage:
    manifest: Blob
    config: Blob
    layers: tuple[Blob, ...]
    settings: Json
    """The content of `config`."""

    @classmethod
    def of(
        cls, settings: Json, layers: Sequence[Blob], annotations: Mapping[str, str]
    ) -> "OciImage":
        config = Blob.of_json(CONFIG, settings)
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": config.descriptor(),
            "layers": [layer.descriptor() for layer in layers],
            **({"annotations": annotations} if annotations else {}),
        }
        return cls(Blob.of_json(MANIFEST, manifest), config, tuple(layers), settings)

    @property
    def blobs(self) -> list[Blob]:
        return [self.manifest, self.config, *self.layers]

    @property
    def platform(self) -> Json:
        return {"architecture": self.settings["architecture"], "os": self.settings["os"]}


def canonical(document: object) -> bytes:
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def index_of(descriptors: Iterable[Json]) -> Json:
    return {"schemaVersion": 2, "mediaType": INDEX, "manifests": list(descriptors)}


def layout_files(top: Json, blobs: Iterable[Blob]) -> dict[str, Path | bytes]:
    """The files of a layout whose one entry is the descriptor `top`."""
    return {
        "oci-layout": canonical({"imageLayoutVersion": "1.0.0"}),
        "index.json": canonical(index_of([top])),
        **{blob.place: blob.content for blob in blobs},
    }


def write_files(folder: Path, files: Mapping[str, Path | bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            link_or_copy(content, folder / name)


def read_layout(folder: Path) -> OciImage:
    """The one image in a layout that we or skopeo wrote."""

    def blob(descriptor: Json) -> Blob:
        if not DIGEST.fullmatch(descriptor["digest"]):
            raise ValueError(f"{descriptor['digest']!r} is not a SHA-256 digest")
        path = folder / "blobs" / descriptor["digest"].replace(":", "/")
        return Blob(descriptor["mediaType"], descriptor["digest"], descriptor["size"], path)

    def document(name: str) -> Any:
        return parse_json(read_text(folder / name), folder / name)

    try:
        manifest = blob(document("index.json")["manifests"][0])
        listed = document(manifest.place)
        config = blob(listed["config"])
        return OciImage(
            manifest, config, tuple(map(blob, listed["layers"])), document(config.place)
        )
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{folder} does not hold an OCI image: {error!r}") from None
