"""Chooses the arguments that a model is served with, each with its reason."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archwright.core.errors import InputError
from archwright.engine.arguments import is_set, options_in, read_config_file, words_for
from archwright.engine.facts import ModelFacts, examine_model
from archwright.engine.rules import OTHER, profiles_of, settings_files
from archwright.environment.layout import SHARED_MEMORY_SHARE
from archwright.gpu.catalog import Gpu


@dataclass(frozen=True)
class Setting:
    words: tuple[str, ...]
    """Arguments of `vllm serve`."""
    reason: str
    avoids: str | None = None
    """The FlashInfer module that vLLM would compile without it."""


@dataclass(frozen=True)
class Serving:
    model: str
    profile: str | None
    """None where the user gave a --config of their own."""
    file: Path | None
    """The profile's last --config file, if it has any."""
    settings: tuple[Setting, ...]
    user_arguments: tuple[str, ...]

    @property
    def arguments(self) -> tuple[str, ...]:
        """Everything after `vllm`."""
        ours = (word for setting in self.settings for word in setting.words)
        return ("serve", self.model, *ours, *self.user_arguments)


def base_arguments(
    release: str,
    gpu: Gpu,
    model: str,
    config: Mapping[str, Any] | None,
    user_arguments: Sequence[str],
    *,
    warmed: Collection[str] = (),
    folder: Path | None = None,
) -> list[Setting]:
    """What `serve` passes before any rehearsal, leaving out all that `user_arguments` set.

    `config` is the model's config.json. Its other small files are read from `folder`, or `model`.
    `warmed` names the FlashInfer modules that are compiled already.
    """
    facts = examine_model(model, config, folder)
    return list(plan_serving(release, gpu, model, user_arguments, facts, warmed=warmed).settings)


def model_name(text: str) -> str:
    model = text.strip()
    if not model or model.startswith("-"):
        raise InputError(
            f"{model!r} is not a model", fix="Name the model first, then vLLM's arguments."
        )
    return model


def plan_serving(
    release: str,
    gpu: Gpu,
    model: str,
    arguments: Sequence[str] = (),
    facts: ModelFacts | None = None,
    *,
    profile: str | None = None,
    warmed: Collection[str] = (),
    found: Sequence[tuple[Mapping[str, Any], str]] = (),
) -> Serving:
    """With `profile`, the model is taken for one of that family, whatever `facts` say.

    `found` holds further options with their reasons, which come before the release's own.
    """
    model = model_name(model)
    profiles, facts = profiles_of(release), facts or examine_model(model)
    if profile:
        family = profiles.named(profile)
    else:
        family = next((rule for rule in profiles.rules if rule.fits(facts)), None)
    if family and family.types and facts.kind not in family.types:
        facts = replace(facts, kind=family.types[0])
    name = family.profile if family else OTHER
    files = settings_files(release, gpu, name)

    own = options_in(arguments)
    facts = facts.with_cache_type(own.get("kv-cache-dtype"))
    taken, settings = dict(own), []

    def offer(options: Mapping[str, Any], reason: str, avoids: str | None = None) -> None:
        if free := {key: value for key, value in options.items() if not is_set(key, taken)}:
            settings.append(Setting(words_for(free), reason, avoids))
            taken.update(options_in(settings[-1].words))

    for options, reason in found:
        offer(options, reason)
    for file in reversed(files):
        offer(read_config_file(file), f"{file} sets it.")
    for addition in profiles.additions:
        if addition.name.search(facts.name):
            offer(options_in(addition.arguments), "The model's name calls for it.")
    if gpu.integrated:
        offer(
            {"gpu-memory-utilization": SHARED_MEMORY_SHARE},
            f"{gpu.name} shares its memory with Linux, and vLLM would take all of it.",
        )
    for rule in profiles.settings:
        if rule.applies(facts, gpu, warmed):
            offer(rule.options, rule.reason, rule.until_warm)
    # vLLM reads the file only if it is a word of its own.
    split = [word.split("=", 1) if word.startswith("--config=") else [word] for word in arguments]
    return Serving(
        model,
        None if "config" in own and not profile else name,
        files[-1] if files else None,
        tuple(settings),
        tuple(word for words in split for word in words),
    )
