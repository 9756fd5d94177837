"""Chooses the arguments that a model is served with, each with its reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from archwright.engine.arguments import (
    Words,
    is_set,
    options_in,
    read_config_file,
    split_options,
    words_for,
)
from archwright.engine.facts import ModelFacts
from archwright.engine.request import ModelRequest
from archwright.engine.rules import OTHER, Profiles, profiles_of, settings_files
from archwright.engine.shared_memory import SHARE, default_share, reason_for_share
from archwright.engine.upstream import REASONING, TOOLS, Upstream, find_upstream
from archwright.gpu.target import Target
from archwright.recipe.model_recipes import model_recipes

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Setting:
    words: Words
    """Arguments of `vllm serve`."""
    reason: str
    changes_answers: bool = False


@dataclass(frozen=True)
class Proposal:
    """Options that are only meant to be faster. A value of None leaves that option to vLLM."""

    options: Mapping[str, Any]
    reason: str
    changes_answers: bool = False


@dataclass(frozen=True)
class ServerSettings:
    request: ModelRequest
    profile: str | None = None
    """None where the user gave a --config of their own."""
    file: Path | None = None
    """The profile's last --config file, if it has any."""
    chosen: tuple[Setting, ...] = ()
    """These go before the user's arguments."""
    cure: Setting | None = None
    """What a rehearsal found to be needed. It goes after the user's arguments."""
    upstream: Upstream | None = None
    notes: tuple[str, ...] = ()
    """What was left out and why, and what else would be faster."""

    @property
    def arguments(self) -> Words:
        """Everything after `vllm serve MODEL`."""
        ours = (word for setting in self.chosen for word in setting.words)
        return (*ours, *self.request.arguments, *(self.cure.words if self.cure else ()))

    @property
    def explained(self) -> tuple[Setting, ...]:
        return (*self.chosen, self.cure) if self.cure else self.chosen

    def with_cure(self, words: Words, reason: str) -> "ServerSettings":
        """The same, with `words` in place of whichever of our own options they set."""
        replaced, kept = {option.name for option in split_options(words)}, []
        for setting in self.chosen:
            options = (each for each in split_options(setting.words) if each.name not in replaced)
            if rest := tuple(word for option in options for word in option.words):
                kept.append(replace(setting, words=rest))
        return replace(self, chosen=tuple(kept), cure=Setting(words, reason))


def choose_settings(
    request: ModelRequest,
    release: str,
    target: Target,
    environment: Path | None = None,
    proposals: Sequence[Proposal] = (),
) -> ServerSettings:
    """Nothing that the user's own arguments set is chosen.

    `environment` may hold the release's model recipes. `proposals` win over our rules, and the
    first over the next.
    """
    profiles, facts, own, gpu = profiles_of(release), request.facts, request.options, target.gpu
    if request.profile:
        family = profiles.named(request.profile)
    else:
        family = next((rule for rule in profiles.rules if rule.fits(facts)), None)
    if family and family.types and facts.kind not in family.types:
        facts = replace(facts, kind=family.types[0])
    name = family.profile if family else OTHER
    files = settings_files(release, gpu, name)
    taken, chosen = dict(own), []

    def offer(options: Mapping[str, Any], reason: str, changes: bool = False) -> None:
        free = {key: value for key, value in options.items() if not is_set(key, taken)}
        taken.update(free)
        if words := words_for({key: value for key, value in free.items() if value is not None}):
            chosen.append(Setting(words, reason, changes))
            taken.update(options_in(words))

    offer(request.required, "It follows from --nodes.")
    for path in reversed(files):
        offer(read_config_file(path), f"{path} sets it.")
    if gpu.integrated and not is_set(SHARE, taken):
        offer({SHARE: default_share(target.hardware)}, reason_for_share(target.hardware))
    for each in proposals:
        offer(each.options, each.reason, changes=each.changes_answers)
    facts = facts.with_cache_type(taken.get("kv-cache-dtype"))
    recipes = [] if request.profile else model_recipes(release, environment)
    if upstream := find_upstream(request, recipes):
        for options, reason in _parsers(upstream, profiles, facts):
            offer(options, reason)
    for rule in profiles.settings:
        if rule.applies(facts, gpu):
            offer(rule.options, rule.reason)
    if not (taken.get("uds") or taken.get("headless")):
        reason = "Only this machine can connect. For others, pass --host 0.0.0.0 and --api-key."
        offer({"host": LOOPBACK}, reason)
    has_config = any(option.name == "config" for option in split_options(request.arguments))
    profile = None if has_config and not request.profile else name
    file = files[-1] if files else None
    return ServerSettings(request, profile, file, tuple(chosen), upstream=upstream)


def _parsers(
    upstream: Upstream, profiles: Profiles, facts: ModelFacts
) -> Iterator[tuple[dict[str, Any], str]]:
    for option in (TOOLS, REASONING):
        if not (name := upstream.parser(option)):
            continue
        if upstream.relation != "same" and profiles.contradict(option, name, facts):
            continue
        reason = f"{upstream.credit} names it."
        if option == TOOLS and (template := upstream.tool_template):
            reason += f" It also passes vLLM's {template}, which would change every prompt."
        switch = {"enable-auto-tool-choice": True} if option == TOOLS else {}
        yield switch | {option: name}, reason
