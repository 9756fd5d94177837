"""A release's `serve/` folder: which settings a model gets on which GPU, and why."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from archwright.core.errors import InputError
from archwright.core.models import Model
from archwright.engine.arguments import options_in
from archwright.engine.facts import ModelFacts
from archwright.gpu.catalog import Gpu, dotted
from archwright.recipe.catalog import (
    CANARY,
    nearest_release_folder,
    read_release_data,
    release_folder,
)
from archwright.recipe.model import Name

OTHER = "other"
_FILE = "serve/profiles.toml"
_THINKS = re.compile(r"think|reason|channel", re.IGNORECASE)
_CALLS_TOOLS = re.compile(r"tool|function", re.IGNORECASE)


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

    def applies(self, model: ModelFacts, gpu: Gpu) -> bool:
        if self.template and model.template is not None:
            described = bool(self.template.search(model.template))
        else:
            described = bool(self.name.search(model.name)) if self.name else not self.template
        return (
            described
            and _any_fits(self.gpus, [dotted(gpu.capability)])
            and _any_fits(self.types, [model.kind or ""])
            and _any_fits(self.formats, model.formats)
            and _any_fits(self.experts, [model.experts or ""])
            and model.formats.isdisjoint(self.not_formats)
            and _any_fits(self.caches, [model.cache])
        )


def _any_fits(patterns: Collection[str], values: Collection[str]) -> bool:
    return not patterns or any(fnmatchcase(value, each) for each in patterns for value in values)


class WarmTargets(Model):
    flashinfer: tuple[str, ...]
    """Functions, as `module:name`, that each return the specification of a FlashInfer module."""
    checkpoint: str
    """What to serve, on a GPU, to fill the other caches."""


class Profiles(Model):
    format: int = 1
    rules: tuple[ProfileRule, ...] = ()
    settings: tuple[SettingRule, ...] = ()
    warm: dict[Name, WarmTargets] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, table: Any) -> Any:
        """Older files have `additions`, each of which is a setting for a model's name.

        Their settings with `until_warm` only avoided compiles that are now short, and are dropped.
        """
        if not (isinstance(table, dict) and isinstance(table.get("settings", []), list)):
            return table
        table, reason = dict(table), "The model's name calls for it."
        added = [
            {"name": old["name"], "options": options_in(old["arguments"]), "reason": reason}
            for old in (table.pop("additions") if isinstance(table.get("additions"), list) else ())
        ]
        own = table.get("settings", ())
        kept = [each for each in own if not (isinstance(each, dict) and "until_warm" in each)]
        return table | {"settings": [*added, *kept]}

    def contradict(self, option: str, value: str, model: ModelFacts) -> bool:
        """Whether the model's chat template shows that a relative's parser does not suit it.

        A reasoning parser takes the whole answer of a model that does not think for reasoning.
        """
        if model.template is None:
            return False
        patterns = [
            rule.template
            for rule in self.settings
            if rule.options.get(option) == value and _any_fits(rule.types, [model.kind or ""])
        ]
        sign = _THINKS if option == "reasoning-parser" else _CALLS_TOOLS
        return not any(not each or each.search(model.template) for each in patterns or [sign])

    def named(self, text: str) -> ProfileRule | None:
        """None for `other`."""
        known = {rule.profile: rule for rule in reversed(self.rules)} | {OTHER: None}
        if (name := text.strip().lower().replace("_", "-")) not in known:
            raise InputError(
                f"there are no serving settings named {text!r}",
                fix=f"Choose from {', '.join(sorted(known))}.",
            )
        return known[name]


def _folder(release: str) -> Path | None:
    """A release without serving settings takes those of the nearest one. The canary has none."""
    return None if release == CANARY else nearest_release_folder(release, _FILE)


def settings_release(release: str) -> str | None:
    """The release whose settings `release` gets."""
    return folder.name if (folder := _folder(release)) else None


def profiles_of(release: str) -> Profiles:
    return read_release_data(Profiles, _folder(release), _FILE) or Profiles()


def settings_files(release: str, gpu: Gpu, profile: str) -> list[Path]:
    """The profile's --config files, if it has any: the common one, then those for the GPU."""
    own = release_folder(release, "serve")
    if not (found := own or _folder(release)):
        return []
    folder = found / "serve"
    parts = [folder / "common", *sorted(folder.glob(f"{dotted(gpu.capability)}*"), reverse=True)]
    return [path for part in parts if (path := part / f"{profile}.yaml").is_file()]
