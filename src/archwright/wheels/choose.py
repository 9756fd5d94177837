"""Chooses a wheel for a GPU: the one that was named, or our best in a folder or an index."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.models import validate
from archwright.gpu.arch import Arch, parse_arch
from archwright.gpu.target import Target
from archwright.recipe import catalog
from archwright.recipe.model import Recipe
from archwright.store import downloads, mirrors, network
from archwright.store.index import files_at
from archwright.store.pins import Pin
from archwright.wheels.named import ENGINE, Source, find_named

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

WHEELS = Path("wheels")
_PREFERRED_LABELS: tuple[list[str], ...] = ([], ["retarget"])
"""A complete build, then a complete retargeted wheel; anything else is pruned or patched."""
_LABEL = re.compile(r"sm[0-9]{2,3}[af]?")
_REQUIREMENT = re.compile(rf"^{ENGINE}\s*==\s*", re.IGNORECASE)


class NoWheelError(InputError):
    """The folder or index can be read, and has no wheel that fits."""


@dataclass(frozen=True)
class WheelQuery:
    """What a command's options say about the wheel."""

    wheel: str | None = None
    """A file, or a requirement such as `vllm==0.35.0`."""
    engine: str | None = None
    """A release, written `0.35.0` or `vllm==0.35.0`, or `canary`."""
    version: str | None = None
    """One wheel's whole version."""
    index: str | None = None
    folder: Path = WHEELS
    recipe: Recipe | None = None
    """A recipe of the user's own, which stands for `engine`."""

    def __post_init__(self) -> None:
        if self.wheel is not None and (self.engine or self.version or self.index):
            raise InputError("a named wheel cannot go with --engine, --version or --index")

    @property
    def release(self) -> str | None:
        if not (text := self.recipe.engine if self.recipe else self.engine):
            return None
        if (text := _REQUIREMENT.sub("", text.strip())).lower() == catalog.CANARY:
            return catalog.CANARY
        return text if self.recipe else str(catalog.parse_release(text))


def choose_wheel(query: WheelQuery, target: Target) -> Source:
    """Raises `NoWheelError` if no wheel was named, and none of ours fits."""
    if query.wheel is not None:
        return find_named(query.wheel, target.cpus[0])
    if query.index:
        return _from_index(query, target, index_address(query.index))
    if name := best_name((path.name for path in query.folder.glob("*.whl")), query, target):
        return query.folder / name
    raise _none_fits(query, target, f"the folder {query.folder}")


def best_name(names: Iterable[str], query: WheelQuery, target: Target) -> str | None:
    """The newest release first, then the GPU's own architecture, the kind, and the revision."""
    try:
        wanted = Version(query.version) if query.version else None
    except InvalidVersion:
        raise InputError(f"{query.version!r} is not a version") from None
    package, releases = _packaged_as(query)
    fitting = []
    for name in names:
        try:
            found, version, _, tags = parse_wheel_filename(name)
        except (InvalidWheelFilename, InvalidVersion):
            continue
        local, release = (version.local or "").split("."), Version(version.public)
        cpus = [cpu for cpu in target.cpus if any(tag.platform.endswith(cpu) for tag in tags)]
        if (
            found == package
            and cpus
            and (version == wanted if wanted else release in releases)
            and local[1:]
            and _LABEL.fullmatch(local[1])
            and _suits(arch := parse_arch(local[1]), target)
        ):
            fit = -target.cpus.index(cpus[0]), arch.capability, arch.suffix == "a"
            kind = [local[2:-1] == labels for labels in _PREFERRED_LABELS]
            revision = int(local[-1]) if local[-1].isdigit() else 0
            fitting.append((release, fit, kind, revision, version, name))
    return max(fitting)[-1] if fitting else None


def _suits(arch: Arch, target: Target) -> bool:
    return arch == target.arch if target.arch.suffix else arch.runs_on(target.gpu.capability)


def _packaged_as(query: WheelQuery) -> tuple[str, set[Version]]:
    """The package's name, and the public versions that will do."""
    release, recipe = query.release, query.recipe
    if not recipe and release and catalog.release_folder(release):
        recipe = catalog.recipes_of(release)[0].recipe
    if recipe:
        return canonicalize_name(recipe.package), {Version(Version(recipe.version()).public)}
    return ENGINE, set(map(Version, [release] if release else catalog.releases()))


def build_command(arch: str, release: str | None, cpu: str | None = None) -> str:
    """The command that makes a missing wheel."""
    other = release not in (None, catalog.releases()[0])
    options = [f"--arch {arch}", *[f"--cpu {cpu}"] * bool(cpu), *[f"--engine {release}"] * other]
    return " ".join(["archwright build", *options])


def _none_fits(query: WheelQuery, target: Target, place: str) -> NoWheelError:
    what = " ".join(filter(None, [_packaged_as(query)[0], query.version or query.release]))
    build = build_command(str(target.native_arch), query.release, target.cpu)
    return NoWheelError(
        f"{place} has no wheel of {what} for {target.native_arch} on {' or '.join(target.cpus)}",
        fix=f"Make one with `{build}`, or name one with --wheel.",
    )


def index_address(text: str) -> str:
    address = mirrors.checked_address(text, "--index")
    if urlsplit(address).scheme not in ("http", "https"):
        raise InputError(
            f"{mirrors.without_credentials(address)!r} is not an http or https address",
            fix="For a folder of wheels, use --wheels.",
        )
    return address


def simple_address(index: str, label: str) -> str:
    """One architecture's pages, from any of the addresses that an index has."""
    address = index.rstrip("/").removesuffix("/index.html")
    if address.endswith("/simple"):
        return address
    return f"{address.removesuffix(f'/{label}')}/{label}/simple"


def _from_index(query: WheelQuery, target: Target, index: str) -> Path:
    if downloads.is_offline():
        raise InputError("--index needs the network, and downloads are off")
    major, minor = target.gpu.capability
    archs = [Arch(major, minor, "a"), *(Arch(major, each, "f") for each in range(minor, -1, -1))]
    labels = (arch.label for arch in ([target.arch] if target.arch.suffix else archs))
    answered = False
    for address in dict.fromkeys(simple_address(index, label) for label in labels):
        listed = files_at(address, _packaged_as(query)[0])
        answered |= listed is not None
        files = {f.filename: f for f in listed or () if query.version or not f.is_yanked}
        if name := best_name(files, query, target):
            return _download(files[name], address)
    shown = mirrors.without_credentials(index)
    if not (answered or _has_catalog(index)):
        raise InputError(
            f"there is no wheel index at {shown}",
            fix="Give the address of a folder that `archwright index` wrote.",
        )
    raise _none_fits(query, target, f"the index {shown}")


def _has_catalog(index: str) -> bool:
    root = re.sub(rf"(/{_LABEL.pattern})?(/simple)?(/index\.html)?/*$", "", index)
    try:
        network.download(f"{root}/index.json", io.BytesIO(), "the index's catalog", limit=0)
    except network.RefusedError:
        return False
    return True


def _download(file: "DistributionPackage", index: str) -> Path:
    if "sha256" not in file.digests:
        raise ArchwrightError(f"the index gives no SHA-256 for {file.filename}")
    if file.is_yanked:
        progress.note(f"{file.filename} is yanked: {file.yanked_reason or 'no reason given'}")
    fields = {"name": file.project, "version": file.version, "file": file.filename}
    pin = validate(Pin, {**fields, "sha256": file.digests["sha256"].lower()}, "the index's entry")
    if not downloads.stored(pin):
        progress.note(f"downloading {pin.file}")
    return downloads.fetch(pin, mirrors.with_credentials(file.url, index))
