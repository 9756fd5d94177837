"""Lists the settings that would make a model faster. A rehearsal decides which of them stay."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from archwright.engine.arguments import is_set, options_in
from archwright.engine.drafts import SeparateDraft, own_head, separate_draft, ways_to_draft
from archwright.engine.settings import Proposal, ServerSettings
from archwright.engine.speed_rules import SpeedRules
from archwright.engine.upstream import DRAFT, Upstream
from archwright.gpu.catalog import Gpu


@dataclass(frozen=True)
class Speedup:
    name: str
    ways: tuple[Proposal, ...]
    """The first that passes is taken."""


@dataclass
class Speedups:
    settings: ServerSettings
    """Those that the model needs. Nothing that they or the user set is proposed."""
    rules: SpeedRules
    gpu: Gpu

    def by_default(self) -> Iterator[Speedup]:
        """Those that cannot change the answers, the most valuable first."""
        request, upstream = self.settings.request, self._upstream
        if self.is_free(DRAFT) and (table := own_head(request, upstream, self.gpu)):
            reason = "The checkpoint has its own draft head, which does not change the answers."
            yield self._draft("the checkpoint's draft head", table, reason)
        offers: dict[str, tuple[Any, str]] = {}
        for rule in self.rules.settings:
            if rule.applies(request.facts, self.gpu):
                offers |= {name: (value, rule.reason) for name, value in rule.options.items()}
        if upstream:
            reason = f"{upstream.credit} sets it for this GPU."
            offers |= {name: (value, reason) for name, value in upstream.for_gpu(self.gpu).items()}
        for name, (value, reason) in offers.items():
            if self.is_free(name):
                yield Speedup(f"--{name} {value}", (Proposal({name: value}, reason),))

    def for_fast(self, has_draft: bool) -> Iterator[Speedup]:
        """What --fast adds, beside quantising."""
        if not has_draft and (draft := self.separate_draft) and draft.at_hand and not draft.loses:
            yield self._draft(f"the draft {draft.table['model']}", draft.table, str(draft))
        if self.is_free("kv-cache-dtype") and self.settings.request.facts.cache != "fp8":
            reason = "--fast keeps keys and values in FP8."
            way = Proposal({"kv-cache-dtype": "fp8"}, reason, changes_answers=True)
            yield Speedup("an FP8 cache", (way,))

    @cached_property
    def separate_draft(self) -> SeparateDraft | None:
        if not self.is_free(DRAFT):
            return None
        return separate_draft(self.settings.request, self._upstream, self.gpu, self.rules.gains)

    def is_free(self, option: str) -> bool:
        return not is_set(option, options_in(self.settings.arguments))

    @property
    def _upstream(self) -> Upstream | None:
        return self.settings.upstream

    def _draft(self, name: str, table: Mapping[str, Any], reason: str) -> Speedup:
        has_experts = bool(self.settings.request.facts.experts)
        return Speedup(name, tuple(ways_to_draft(table, has_experts, reason)))
