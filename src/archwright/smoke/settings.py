"""A release's `smoke.toml`: its checks, and how to tell which backends ran."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from archwright.core.errors import InputError
from archwright.core.models import Model
from archwright.engine.rules import OTHER
from archwright.engine.speed_rules import LayerKind
from archwright.recipe.catalog import read_release_data
from archwright.recipe.loading import RecipeFile
from archwright.recipe.model import Name


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return text


Pattern = Annotated[str, AfterValidator(_pattern)]


class KernelCheck(Model):
    case: str
    """`module:function` among the probes."""
    extensions: tuple[str, ...] = ()
    """To import first, for the operators that they register."""
    majors: tuple[int, ...] = ()
    """The major compute capabilities that have this kernel; empty for all."""
    rehearse: bool = False
    """Also bind its calls to the operators' schemas in the load level, whatever the GPU."""
    whole_build: bool = False
    """Only a wheel that was built from source, without --models, is sure to have it."""
    compiles: bool = False
    """It runs nvcc, so it needs the time and memory of a model."""


class Flaw(Model):
    """A flaw of published checkpoints, for which the pinned backend gives wrong answers."""

    cure: dict[str, Any]
    """The options that `serve` finds for it."""


class SmallModel(Model):
    architecture: str
    weights: Literal["bf16", "mxfp4", "block-fp8", "nvfp4"] = "bf16"
    settings: Name = OTHER
    """Which of the recipe's serving settings it starts from; by default, those for any model."""
    majors: tuple[int, ...] = ()
    """The major compute capabilities that have its backends; empty for all."""
    since: str | None = None
    """The first release that it is known to pass with."""
    compiles: bool = False
    """It compiles for half an hour at first use, so it runs only if --only names it."""
    fast: dict[LayerKind, Name] = Field(default_factory=dict)
    """Quantise these kinds of layer at load, each to one of the formats of --fast."""
    pins: dict[str, Any] = Field(default_factory=dict)
    """Options that make every GPU run the same backends."""
    pins_on: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """Changes to `pins`, by compute capability."""
    tolerance: float = Field(gt=0)
    """For the mean distance from transformers' log-probabilities."""
    damage: dict[Name, str] = Field(default_factory=dict)
    """Checks that the comparison can fail: a name, and the tensors to damage."""
    flaws: dict[Name, Flaw] = Field(default_factory=dict)
    """By the name of a function in probes/flaws.py."""
    kernels: dict[str, Pattern] = Field(default_factory=dict)
    """What must run besides the pinned backends."""
    without: tuple[str, ...] = ()
    """Those of `compiled` that vLLM does not use for this architecture."""
    serve: bool = False
    serve_alone: bool = False
    """Also serve it as `archwright serve` would: no pins, and a cache sized by profiling."""


class Backend(Model):
    name: str
    kernel: Pattern
    """Fits the name of a kernel that only this backend launches."""
    when: dict[str, str | int] = Field(min_length=1)
    """The serving settings that select it, with dots for nested keys."""
    models: tuple[Name, ...] = ()
    """The small models that have a use for it; empty for all."""


class SmokeSettings(Model):
    format: int = 1
    packages: tuple[Name, ...]
    """Whose versions the report records."""
    environment: dict[str, str]
    isolation: dict[str, str]
    """Further variables, except for a real model. `{caches}` is a folder that starts empty."""
    eager: dict[str, str]
    """Further variables for the eager runs of small models."""
    with_images: tuple[Name, ...]
    """The serving settings of models that take images."""
    arguments: tuple[str, ...]
    """What a small checkpoint changes in the serving settings."""
    kernels: dict[Name, KernelCheck]
    models: dict[Name, SmallModel]
    backends: tuple[Backend, ...]
    compiled: dict[str, Pattern]
    """What must also run when the engine is not eager."""


def read_settings(recipe_file: RecipeFile) -> SmokeSettings:
    folder = recipe_file.release_folder
    if settings := read_release_data(SmokeSettings, folder, "smoke.toml"):
        return settings
    raise InputError(
        f"{recipe_file.recipe.name} has no smoke tests: {folder / 'smoke.toml'} is missing"
    )
