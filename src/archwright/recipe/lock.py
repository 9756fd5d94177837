"""The lock: every input of a recipe, for one target CPU, pinned by SHA-256."""

import json
from pathlib import Path

from archwright.core.files import digest_of, read_text, write_atomically
from archwright.core.machine import Cpu
from archwright.core.models import Model, parse_json, validate
from archwright.recipe.model import Recipe
from archwright.store.pins import Pin, Sha256

LOCKED_KEYS = frozenset(
    {"engine", "package", "folder", "python", "torch", "triton", "cuda", "compiler", "packages"}
)
"""The recipe's keys that decide what is downloaded. Architectures that agree share a lock."""


class Host(Model):
    """The tools that run on one build host."""

    conda: tuple[Pin, ...]
    wheels: tuple[Pin, ...]
    assembler: Pin | None = None


class Runtime(Model):
    """What the engine runs with, on the target CPU."""

    conda: tuple[Pin, ...] = ()
    """Python with its headers, and the C++ compiler."""
    wheels: tuple[Pin, ...] = ()
    """Every dependency of the engine, but not the engine."""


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
    runtime: Runtime = Runtime()

    @property
    def digest(self) -> str:
        return digest_of(self.model_dump(mode="json", exclude_none=True))

    def build_pins(self, host: Cpu) -> list[Pin]:
        tools = self.hosts[host]
        single = filter(None, (self.sdist, self.official, tools.assembler))
        return list(dict.fromkeys([*single, *tools.conda, *tools.wheels, *self.target]))

    def to_text(self) -> str:
        """JSON with one pin a line."""
        return _format(self.model_dump(mode="json", exclude_none=True), "") + "\n"


def recipe_digest(recipe: Recipe) -> str:
    keys = {*LOCKED_KEYS, "cpu"}
    return digest_of(recipe.model_dump(mode="json", include=keys, exclude_defaults=True))


def _format(value: object, indent: str) -> str:
    inner = indent + " "
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(inner + _format(item, inner) for item in value) + f"\n{indent}]"
    if isinstance(value, dict) and value and "sha256" not in value:
        lines = (f"{inner}{json.dumps(key)}: {_format(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    return json.dumps(value)


def read_lock(path: Path) -> Lock:
    return validate(Lock, parse_json(read_text(path), path), path)


def write_lock(lock: Lock, path: Path) -> None:
    write_atomically(path, lock.to_text())
