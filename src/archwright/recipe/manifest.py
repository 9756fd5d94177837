"""The manifest inside each wheel that we make: how it was made, and from what."""

import re
from pathlib import Path
from typing import Literal

from archwright.binary.wheel import Wheel, require_installable_name
from archwright.core.errors import InputError
from archwright.core.files import MAX_TEXT_BYTES, read_text
from archwright.core.machine import Cpu
from archwright.core.models import Model, parse_json, validate
from archwright.recipe.lock import Lock
from archwright.recipe.model import Recipe
from archwright.recipe.patch import Patch
from archwright.recipe.stable import stable_json
from archwright.store.pins import Pin, Sha256

__all__ = ["FILE_NAME", "Binary", "Manifest", "Patch", "read_manifest", "require_manifest"]

FILE_NAME = "archwright.json"
"""In the wheel's `.dist-info` folder."""


class Binary(Model):
    origin: Literal["compiled", "retargeted", "reused"]
    """`reused` is byte for byte the official wheel's file."""
    sha256: Sha256
    external: str | None = None


class Manifest(Model):
    format: int = 1
    made_by: Literal["build", "retarget"]
    package: str
    version: str
    arch: str
    cpu: Cpu
    host: Cpu
    """The CPU that the tools ran on."""
    recipe: Recipe | None = None
    """With `lock`, absent only from a retargeted wheel of a release that has no recipe."""
    lock: Lock | None = None
    lock_digest: Sha256 | None = None
    official: Pin | None = None
    """The wheel that the retargeted and reused files come from."""
    assemblers: tuple[Pin, ...] = ()
    """The packages of the ptxas that retargeted them, where no lock says."""
    patches: tuple[Patch, ...] = ()
    binaries: dict[str, Binary]
    """By path in the wheel."""
    omitted: tuple[str, ...] = ()
    """Paths in the official wheel that were left out, since this GPU has no use for them."""
    models: tuple[str, ...] = ()
    """The models that the wheel was pruned for; empty for a complete one."""
    left_out: tuple[str, ...] = ()
    """Kernel families that `models` left out on purpose."""
    rehearsed: dict[str, dict[str, tuple[str, ...]]] | None = None
    """What a rehearsal found that each of `models` needs, for those that models.toml lacks."""
    unreachable: tuple[re.Pattern[str], ...] = ()
    """Retargeting left a trap for kernels with such names, which the engine never launches."""
    made_native: tuple[str, ...] = ()
    """Sources that CMake would not have given machine code, so that their commands were changed."""

    @property
    def all_patches(self) -> tuple[Patch, ...]:
        """The recipe's patches, and then those that the lock adds."""
        return (
            *self.patches,
            *(self.lock.custom.patches if self.lock and self.lock.custom else ()),
        )

    def to_bytes(self) -> bytes:
        return stable_json(self).encode() + b"\n"


def read_manifest(path: Path) -> Manifest | None:
    """The manifest of a wheel or of an installed `.dist-info` folder; None if it has none."""
    text: str | bytes
    if path.is_dir():
        if not (path / FILE_NAME).is_file():
            return None
        text = read_text(path / FILE_NAME)
    else:
        with Wheel(path) as wheel:
            names = [name for name in wheel.members if name.count("/") == 1]
            found = [name for name in names if name.endswith(f".dist-info/{FILE_NAME}")]
            if not found:
                return None
            text = wheel.read(found[0], MAX_TEXT_BYTES)
    source = f"the manifest in {path}"
    return validate(Manifest, parse_json(text, source), source)


def require_manifest(path: Path, *, any_name: bool = False) -> Manifest:
    """Unless `any_name`, a wheel must also have a file name that installers accept."""
    if manifest := read_manifest(path):
        if not (any_name or path.is_dir()):
            require_installable_name(path)
        return manifest
    raise InputError(
        f"{path.name} has no manifest, so it was not made by archwright",
        fix="Make a wheel with `archwright build` or `archwright retarget`.",
    )
