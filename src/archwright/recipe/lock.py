"""The lock: every input of a recipe, for one target CPU, pinned by SHA-256."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field

from archwright.core.errors import InputError
from archwright.core.files import digest_of, write_atomically
from archwright.core.machine import Cpu
from archwright.core.models import Model, read_model
from archwright.recipe.model import Name, Recipe, VersionText
from archwright.recipe.patch import Patch
from archwright.recipe.stable import stable_dict
from archwright.store.pins import Pin, Sha256

LOCKED_KEYS = frozenset(
    {"engine", "package", "folder", "python", "torch", "triton", "cuda", "compiler", "packages"}
)
"""The recipe's keys that decide what is downloaded. Architectures that agree share a lock."""

Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]


class Host(Model):
    """The tools that run on one build host."""

    conda: tuple[Pin, ...]
    wheels: tuple[Pin, ...]
    assembler: Pin | None = None


class RuntimeSet(Model):
    """What the engine runs with, on the target CPU."""

    conda: tuple[Pin, ...] = ()
    """Python with its headers, and the C++ compiler."""
    wheels: tuple[Pin, ...] = ()
    """Every dependency of the engine, but not the engine."""


class Tree(Model):
    """A folder or git revision of the user's."""

    sha256: Sha256
    """Of the names and contents of its files."""
    commit: Commit | None = None
    version: VersionText | None = None
    """What setuptools-scm calls it."""
    patches: tuple[Patch, ...] = ()
    """Those of an external project."""


class Custom(Model):
    """What the user changed: `--source`, `--patch` and externals built from source."""

    source: Tree | None = None
    patches: tuple[Patch, ...] = ()
    """Those of the recipe's that followed their code to another place, and then the user's."""
    externals: dict[Name, Tree] = Field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    """The names of the recipe's patches that do not fit, and are left out."""
    recipe: Recipe | None = None
    """The recipe as it was fitted to the source, if that changed it."""
    wheel_commit: Commit | None = None
    """The commit that `official` was built from, if it is not a release's wheel."""

    @property
    def lost(self) -> list[str]:
        """The dropped patches, but for those that were rewritten and are among `patches`."""
        return [name for name in self.dropped if all(name != each.name for each in self.patches)]


class Lock(Model):
    format: int = 1
    recipe: Sha256
    """The digest of the recipe's locked keys."""
    cpu: Cpu
    sdist: Pin | None = None
    official: Pin | None = None
    target: tuple[Pin, ...]
    """torch and CUDA for the target CPU, to compile and link against."""
    hosts: dict[Cpu, Host]
    runtime: RuntimeSet = RuntimeSet()
    requirements: tuple[str, ...] | None = None
    """The engine's requirements, if they are not those that the release published."""
    custom: Custom | None = None

    @property
    def digest(self) -> str:
        return digest_of(stable_dict(self))

    def tools(self, host: Cpu) -> Host:
        if host not in self.hosts:
            raise InputError(
                f"a wheel for {self.cpu} cannot be built on {host}",
                fix=f"Build it on {' or '.join(self.hosts)}, or pass `--cpu {host}`.",
            )
        return self.hosts[host]

    def build_pins(self, host: Cpu) -> list[Pin]:
        tools = self.tools(host)
        single = filter(None, (self.sdist, self.official, tools.assembler))
        return list(dict.fromkeys([*single, *tools.conda, *tools.wheels, *self.target]))

    def to_text(self) -> str:
        """JSON with one pin a line."""
        return _format(stable_dict(self), "") + "\n"


def recipe_digest(recipe: Recipe) -> str:
    keys = {*LOCKED_KEYS, "cpu"}
    return digest_of(recipe.model_dump(mode="json", include=keys, exclude_defaults=True))


def _format(value: object, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _format(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and value and "file" not in value:
        lines = (f"{inner}{json.dumps(key)}: {_format(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(value)


def read_lock(path: Path) -> Lock:
    return read_model(Lock, path)


def write_lock(lock: Lock, path: Path) -> None:
    write_atomically(path, lock.to_text())
