"""The names of an image."""

import re
from dataclasses import dataclass

from archwright.core.errors import InputError
from archwright.gpu.catalog import dotted
from archwright.publish.image import oci
from archwright.publish.image.settings import settings
from archwright.wheels.release import Release


@dataclass(frozen=True)
class Tags:
    build: str
    """The tag that never moves, such as `0.35.0-cu130.sm121a.2-arm64`."""
    moving: tuple[str, ...]
    """The tags of the newest image for each CPU: the architecture's, and perhaps `latest`."""


def tags_for(release: Release, revision: int = 1) -> Tags:
    """Anything but a complete source build of vLLM moves only tags that say what it is."""
    manifest = release.manifest
    kinds = [] if release.package == "vllm" else [release.package]
    build = [manifest.version, *kinds, oci.ARCHITECTURES[manifest.cpu]]
    if revision > 1:
        build.append(f"r{revision}")
    kinds += manifest.models
    if manifest.made_by == "retarget":
        kinds.append("retargeted")
    moving = [release.arch.label]
    if settings().latest[manifest.cpu] == dotted(release.arch.capability):
        moving.append("latest")
    return Tags(_tag(build), tuple(_tag([name, *kinds]) for name in moving))


def _tag(parts: list[str]) -> str:
    tag = re.sub(r"[^A-Za-z0-9_.-]", "-", "-".join(parts))
    if len(tag) > 128:
        raise InputError(f"the tag {tag} is longer than the limit of 128 characters")
    return tag
