"""Pushes an image with skopeo. A build's tag never moves; the others list one image per CPU."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import ArchwrightError, CommandError, InputError
from archwright.core.models import parse_json
from archwright.publish.image import oci
from archwright.publish.image.programs import require, skopeo, tls_options
from archwright.publish.image.tags import Tags
from archwright.store import cache
from archwright.wheels import provenance
from archwright.wheels.attestations import PROVENANCE, SBOM

_HOST = re.compile(r"([a-z0-9-]+(\.[a-z0-9-]+)+|localhost|\[[0-9a-f:]+\])(:\d+)?|[a-z0-9-]+:\d+")
_PART = re.compile(r"[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*")
_ABSENT = re.compile(r"manifest unknown|name unknown|(repository|artifact) \S+ not found", re.I)
_DENIED = re.compile(r"denied|unauthorized|authentication required|forbidden", re.I)
_ARTIFACTS = {SBOM: "application/vnd.cyclonedx+json", PROVENANCE: provenance.MEDIA_TYPE}


def parse_repository(text: str) -> str:
    """`REGISTRY/NAME` in lower case. The registry must be named: there is no default one."""
    name = text.strip().lower().removeprefix("docker://").rstrip("/")
    if "@" in name:
        raise InputError(
            "the repository to push to cannot hold credentials or a digest",
            fix="Write REGISTRY/NAME, and log in with `docker login` or `skopeo login`.",
        )
    host, *parts = name.split("/")
    if len(name) > 255 or not (
        parts and _HOST.fullmatch(host) and all(map(_PART.fullmatch, parts))
    ):
        raise InputError(
            f"{text[:300]!r} is not REGISTRY/NAME",
            fix="Start with the registry's host, and give no tag: archwright chooses the tags.",
        )
    return name


class ImageRepository:
    def __init__(self, text: str) -> None:
        self.name = parse_repository(text)
        require("skopeo", "pushing")
        # Layers that share the line each take longer, and a registry times each one.
        option = "--image-parallel-copies"
        self._one_at_a_time = [f"{option}=1"] if option in skopeo("copy", "--help") else []

    def read(self, tag: str) -> oci.Blob | None:
        """The manifest under a tag. Only a registry's own "unknown" means that there is none."""
        try:
            text = skopeo("inspect", "--raw", *tls_options(self.name), self._address(tag))
        except CommandError as error:
            if _ABSENT.search(error.output):
                return None
            raise
        return oci.Blob.of_bytes(oci.MANIFEST, text.encode())

    def push(self, image: oci.OciImage, tags: Tags, attestations: Mapping[str, bytes]) -> list[str]:
        """Push the image, then what attests it, and only then move tags. Returns the references."""
        found = self._read_or_create(tags.build, image)
        if found and found.digest != image.manifest.digest:
            raise ArchwrightError(
                f"{self.name}:{tags.build} is already {found.digest}, and a build's tag never "
                f"moves; this image is {image.manifest.digest}",
                fix="To publish the same wheel in another image, pass a higher --revision.",
            )
        with progress.step(f"Pushing {self.name}:{tags.build}"):
            if not found:
                self._copy(tags.build, image.manifest, image.blobs)
            self._attach(image, attestations)
        entry = image.manifest.descriptor(platform=image.platform)
        for tag in tags.moving:
            with progress.step(f"Moving {self.name}:{tag}"):
                self._move(tag, entry)
        return [f"{self.name}:{tag}" for tag in (tags.build, *tags.moving)]

    def _read_or_create(self, tag: str, image: oci.OciImage) -> oci.Blob | None:
        """Docker Hub and Quay answer "denied" for a repository that does not exist yet.

        So does a registry that we may write to but not read, where the tag may be taken. Pushing
        by digest creates the repository and touches no tag, and the second answer tells which.
        """
        try:
            return self.read(tag)
        except CommandError as error:
            if not _DENIED.search(error.output):
                raise
        with progress.step(f"Creating {self.name}"):
            self._copy(image.manifest.digest, image.manifest, image.blobs)
        return self.read(tag)

    def _move(self, tag: str, entry: oci.Json) -> None:
        """Replace the tag's image for one platform, and keep those for the others."""
        cpu = entry["platform"]["architecture"]
        others = [item for item in self._listed(tag) if _architecture(item) != cpu]
        index = oci.Blob.of_json(
            oci.INDEX, oci.index_of(sorted([*others, entry], key=_architecture))
        )
        self._copy(tag, index, [index], "--multi-arch=index-only")

    def _listed(self, tag: str) -> list[oci.Json]:
        if not (found := self.read(tag)):
            return []
        assert isinstance(found.content, bytes)
        document = parse_json(found.content, f"{self.name}:{tag}")
        if not isinstance(document, dict) or not isinstance(document.get("manifests"), list):
            raise ArchwrightError(
                f"{self.name}:{tag} is a single image, which archwright did not push",
                fix="Delete that tag, or push to another name.",
            )
        return list(document["manifests"])

    def _attach(self, image: oci.OciImage, attestations: Mapping[str, bytes]) -> None:
        """Push each document as an artifact whose subject is the image, under a tag of its own."""
        empty = oci.Blob.of_json("application/vnd.oci.empty.v1+json", {})
        for suffix, content in attestations.items():
            layer = oci.Blob.of_bytes(_ARTIFACTS[suffix], content)
            title = {"org.opencontainers.image.title": f"image{suffix}"}
            artifact = {
                "schemaVersion": 2,
                "mediaType": oci.MANIFEST,
                "artifactType": layer.media_type,
                "config": empty.descriptor(),
                "layers": [layer.descriptor(annotations=title)],
                "subject": image.manifest.descriptor(),
            }
            manifest = oci.Blob.of_json(oci.MANIFEST, artifact)
            tag = image.manifest.digest.replace(":", "-") + suffix.removesuffix(".json")
            self._copy(tag, manifest, [manifest, empty, layer])

    def _copy(self, tag: str, top: oci.Blob, blobs: Iterable[oci.Blob], *options: str) -> None:
        with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as folder:
            oci.write_files(Path(folder), oci.layout_files(top.descriptor(), blobs))
            skopeo(
                *("copy", "--quiet", "--preserve-digests", "--retry-times", "3", *options),
                *self._one_at_a_time,
                *(*tls_options(self.name, "dest-"), f"oci:{folder}", self._address(tag)),
            )

    def _address(self, tag: str) -> str:
        """`tag` may also be a digest."""
        return f"docker://{self.name}{'@' if oci.DIGEST.fullmatch(tag) else ':'}{tag}"


def _architecture(descriptor: oci.Json) -> str:
    return str(descriptor.get("platform", {}).get("architecture"))
