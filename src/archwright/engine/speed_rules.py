"""A release's `serve/speed.toml`: the settings that only make a model faster."""

import re
from typing import Any, Literal

from pydantic import model_validator

from archwright.core.models import Model
from archwright.engine.rules import SettingRule
from archwright.recipe.catalog import CANARY, nearest_release_folder, read_release_data

LayerKind = Literal["linear", "experts", "head"]
_FILE = "serve/speed.toml"


class WeightFormat(Model):
    label: str
    bits: float
    """For each weight, with its share of the scales."""
    target: str | dict[str, Any]
    """Its value among the `targets` of --quantization-config."""
    for_tied: bool = False
    """vLLM accepts it for a head that shares its weights with the embedding."""
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it)
    """The other options that it needs."""


class DraftGain(Model):
    draft: re.Pattern[str]
    """Searched for in the draft's name, in lower case."""
    gain: float
    source: str


class SpeedRules(Model):
    format: int = 1
    settings: tuple[SettingRule, ...] = ()
    """These cannot change the answers, and are on by default."""
    formats: dict[str, WeightFormat] = {}  # noqa: RUF012 (pydantic copies it)
    quantizations: tuple[dict[LayerKind, str], ...] = ()
    """The name of a format for each kind of layer, from the gentlest choice on."""
    gains: tuple[DraftGain, ...] = ()
    candidates: tuple[SettingRule, ...] = ()
    """For --tune. The `reason` is the name of a row in its table."""

    @model_validator(mode="after")
    def _check_formats(self) -> "SpeedRules":
        named = {name for each in self.quantizations for name in each.values()}
        if unknown := named - self.formats.keys():
            raise ValueError(f"[formats] lacks {', '.join(sorted(unknown))}")
        return self


def speed_rules(release: str) -> SpeedRules:
    folder = None if release == CANARY else nearest_release_folder(release, _FILE)
    return read_release_data(SpeedRules, folder, _FILE) or SpeedRules()
