"""A release's kernels.toml: its kernel families, and the GPUs on which it calls them."""

import re
from fnmatch import fnmatchcase

from packaging.version import InvalidVersion, Version
from pydantic import ConfigDict, model_validator

from archwright.core.models import Model, read_model
from archwright.gpu.facts import Capability, dotted
from archwright.recipe.catalog import nearest_release_folder, releases

FILE_NAME = "kernels.toml"


def matches(patterns: tuple[str, ...], capability: Capability) -> bool:
    return any(fnmatchcase(dotted(capability), pattern) for pattern in patterns)


class OnGpus(Model):
    gpus: tuple[str, ...] = ("*",)
    """Patterns of the capabilities on which this holds, such as `12.*`."""

    def holds_on(self, capability: Capability) -> bool:
        return matches(self.gpus, capability)


class Family(OnGpus):
    """Kernels that serve one purpose. `gpus` says where the engine calls them."""

    name: str
    libraries: tuple[str, ...] = ()
    """Patterns of file names. Every module of such a library belongs to the family."""
    parts: dict[str, re.Pattern[str]] = {}  # noqa: RUF012 (pydantic copies defaults)
    """A pattern for each named part, searched for in a module's mangled kernel names."""
    variants: tuple[str, ...] = ()
    """A module built for these capabilities alone is one of several versions of its part."""
    required: bool = False
    """Whether the engine fails, rather than falls back, when a part was not compiled at all."""
    essential: bool = False
    """Whether every release has the family, so that a build with none of it is broken."""
    ptx_traps: tuple[str, ...] = ()
    """The capabilities on which the release's own PTX of these kernels only traps."""

    def part_of(self, library: str, kernels: str) -> str | None:
        if any(fnmatchcase(library, pattern) for pattern in self.libraries):
            return self.name
        return next((name for name, found in self.parts.items() if found.search(kernels)), None)


class Use(OnGpus):
    """Older files have further keys, which are passed over."""

    model_config = ConfigDict(extra="ignore")

    family: str | None = None


class Generation(OnGpus):
    kernel: re.Pattern[str]
    """Searched for in mangled names. The engine launches such kernels on `gpus` alone."""


class ModelKind(Model):
    """The families that a wheel must keep if it was pruned for this kind of model."""

    model_config = ConfigDict(extra="ignore")

    uses: tuple[Use, ...]


class FirstUse(OnGpus):
    name: str
    work: str
    needs: str


class Kernels(Model):
    format: int = 1
    release: str = ""
    """The name of the folder that the file is in."""
    libraries: tuple[str, ...]
    """Patterns of the file names by which a lone library is known to be the engine's."""
    ignored: re.Pattern[str]
    """Kernels that headers add to any file, and that nothing launches."""
    basis: str
    """The family that every real build of the engine has."""
    families: dict[str, Family]
    """A module belongs to the first that it matches."""
    generations: tuple[Generation, ...] = ()
    """A kernel belongs to the first that it matches."""
    models: dict[str, ModelKind]
    first_use: tuple[FirstUse, ...]

    @model_validator(mode="after")
    def _families_exist(self) -> "Kernels":
        uses = [use for model in self.models.values() for use in model.uses]
        named = {self.basis, *(use.family for use in uses)}
        if unknown := sorted(name for name in named if name and name not in self.families):
            raise ValueError(f"unknown families: {', '.join(unknown)}")
        return self

    def owns(self, library: str) -> bool:
        return any(fnmatchcase(library, pattern) for pattern in self.libraries)

    def is_written_for(self, kernel: str, capability: Capability) -> bool | None:
        """Whether a kernel is meant for this GPU; None if its name does not say."""
        found = next((each for each in self.generations if each.kernel.search(kernel)), None)
        return found.holds_on(capability) if found else None

    def describes(self, version: str | None) -> bool:
        return release_of(version) == Version(self.release)


def release_of(version: str | None) -> Version | None:
    try:
        return Version(Version(version or "").public)
    except InvalidVersion:
        return None


def for_release(version: str | None) -> Kernels:
    """The description of this release, or of the nearest one; the newest if it is not known."""
    folder = nearest_release_folder(str(release_of(version) or releases()[0]), FILE_NAME)
    return read_model(Kernels, folder / FILE_NAME).model_copy(update={"release": folder.name})
