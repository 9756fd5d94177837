"""A release's `serve/` folder: which settings a model gets on which GPU, and why."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import Field

from archwright.core.errors import InputError
from archwright.core.models import Model
from archwright.engine.facts import ModelFacts
from archwright.gpu.catalog import Gpu, dotted
from archwright.recipe.catalog import read_release_data, release_folder
from archwright.recipe.model import Name

OTHER = "other"
_FILE = "serve/profiles.toml"


class ProfileRule(Model):
    """A family of models that has a name of its own, for --settings."""

    profile: Name
    name: re.Pattern[str]
    """Searched for in the model's name when its configuration is not at hand."""
    types: tuple[str, ...]
    """The `model_type` of its config.json."""
    quantization: str | None = None
    """One of the model's formats; unset for any."""

    def fits(self, model: ModelFacts) -> bool:
        if model.kind is None:
            return bool(self.name.search(model.name))
        formats = {None, *model.formats, *(each.removesuffix("-static") for each in model.formats)}
        return model.kind in self.types and self.quantization in formats


class SettingRule(Model):
    """Options to pass when all of the conditions hold. An empty condition always holds."""

    options: dict[str, Any]
    reason: str
    gpus: tuple[str, ...] = ()
    """Shell patterns for the compute capability."""
    types: tuple[str, ...] = ()
    """Shell patterns for the `model_type`."""
    formats: tuple[str, ...] = ()
    """The model has layers in one of these formats."""
    not_formats: tuple[str, ...] = ()
    experts: tuple[str, ...] = ()
    """The model has experts in one of these formats."""
    caches: tuple[str, ...] = ()
    """The model keeps its keys and values in one of these ways."""
    template: re.Pattern[str] | None = None
    """Searched for in the chat template."""
    name: re.Pattern[str] | None = None
    """Searched for in the model's name, in place of `template` when there is none."""
    until_warm: str | None = None
    """A shell pattern for the FlashInfer module that the options avoid, until it is compiled."""

    def applies(self, model: ModelFacts, gpu: Gpu, warmed: Collection[str]) -> bool:
        if self.template and model.template is None:
            described = bool(self.name and self.name.search(model.name))
        else:
            described = not self.template or bool(self.template.search(model.template or ""))
        return (
            described
            and _any_fits(self.gpus, [dotted(gpu.capability)])
            and _any_fits(self.types, [model.kind or ""])
            and _any_fits(self.formats, model.formats)
            and _any_fits(self.experts, [model.experts or ""])
            and model.formats.isdisjoint(self.not_formats)
            and _any_fits(self.caches, [model.cache])
            and not (self.until_warm and _any_fits([self.until_warm], warmed))
        )


def _any_fits(patterns: Collection[str], values: Collection[str]) -> bool:
    return not patterns or any(fnmatchcase(value, each) for each in patterns for value in values)


class Addition(Model):
    name: re.Pattern[str]
    arguments: tuple[str, ...]


class WarmTargets(Model):
    flashinfer: tuple[str, ...]
    """Functions, as `module:name`, that each return the specification of a FlashInfer module."""
    checkpoint: str
    """What to serve, on a GPU, to fill the other caches."""


class Profiles(Model):
    format: int = 1
    rules: tuple[ProfileRule, ...] = ()
    settings: tuple[SettingRule, ...] = ()
    additions: tuple[Addition, ...] = ()
    warm: dict[Name, WarmTargets] = Field(default_factory=dict)

    def named(self, text: str) -> ProfileRule | None:
        """None for `other`."""
        known = {rule.profile: rule for rule in reversed(self.rules)} | {OTHER: None}
        if (name := text.strip().lower().replace("_", "-")) not in known:
            raise InputError(
                f"there are no serving settings named {text!r}",
                fix=f"Choose from {', '.join(sorted(known))}.",
            )
        return known[name]


def profiles_of(release: str) -> Profiles:
    """Empty for a release that has no serving settings."""
    return read_release_data(Profiles, release, _FILE) or Profiles()


def settings_files(release: str, gpu: Gpu, profile: str) -> list[Path]:
    """The profile's --config files, if it has any: the common one, then those for the GPU."""
    if not (found := release_folder(release, _FILE)):
        return []
    folder = (found / _FILE).parent
    parts = [folder / "common", *sorted(folder.glob(f"{dotted(gpu.capability)}*"), reverse=True)]
    return [path for part in parts if (path := part / f"{profile}.yaml").is_file()]
