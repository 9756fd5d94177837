"""Lists the changes to our settings that are worth measuring."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from archwright.engine.arguments import is_set, options_in, with_config
from archwright.engine.drafts import TOKENS, with_tokens
from archwright.engine.settings import ServerSettings
from archwright.engine.speed_rules import SpeedRules
from archwright.engine.upstream import DRAFT
from archwright.gpu.catalog import Gpu

_DRAFT_LENGTHS = (2, 3, 5)
_FOR_SPEED = (
    *("attention-backend", "linear-backend", "mamba-backend", "moe-backend"),
    *("kv-cache-dtype", "max-num-batched-tokens", "quantization", "quantization-config", DRAFT),
)


@dataclass(frozen=True)
class Candidate:
    name: str
    options: Mapping[str, Any]
    """A value of None leaves that option to vLLM."""


def vllm_defaults(settings: ServerSettings) -> Candidate:
    """The user's own arguments stay, and so does our limit on shared memory."""
    ours = {each.name for setting in settings.chosen for each in with_config(setting.words)}
    return Candidate("vLLM's defaults", dict.fromkeys(name for name in _FOR_SPEED if name in ours))


def candidates_for(settings: ServerSettings, rules: SpeedRules, gpu: Gpu) -> Iterator[Candidate]:
    """None overrules the user."""
    request, options = settings.request, options_in(settings.arguments)
    facts = request.facts.with_cache_type(options.get("kv-cache-dtype"))
    for rule in rules.candidates:
        is_users = any(is_set(name, request.options) for name in rule.options)
        if rule.applies(facts, gpu) and not is_users:
            yield Candidate(rule.reason, rule.options)
    ours = (each for setting in settings.chosen for each in with_config(setting.words))
    if not isinstance(table := next((each.value for each in ours if each.name == DRAFT), 0), dict):
        return
    yield Candidate("no draft", {DRAFT: None})
    # The other kinds of draft are trained for one length.
    if any(kind in table.get("method", "mtp") for kind in ("mtp", "eagle")):
        for tokens in (each for each in _DRAFT_LENGTHS if each != table.get(TOKENS)):
            yield Candidate(f"a draft of {tokens} tokens", {DRAFT: with_tokens(table, tokens)})
