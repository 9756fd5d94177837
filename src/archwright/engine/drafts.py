"""Chooses a draft for speculative decoding: the checkpoint's own head, or one that vLLM names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from archwright.core.errors import ArchwrightError
from archwright.core.text import format_size
from archwright.engine import hub
from archwright.engine.model_files import ModelFiles
from archwright.engine.outline import outline_of
from archwright.engine.request import ModelRequest
from archwright.engine.settings import Proposal
from archwright.engine.speed_rules import DraftGain
from archwright.engine.upstream import DRAFT, Upstream
from archwright.engine.weights import weight_map
from archwright.gpu.catalog import Gpu

TOKENS = "num_speculative_tokens"
_USUAL_HEAD = {"method": "mtp", TOKENS: 2}
_HEAD_COUNTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules")
_TAPERS = re.compile(r"(\w+_)?mtp|eagle3?|dflash")
_FEW_REQUESTS, _MANY_REQUESTS = 16, 64
_BRIEF_SECONDS = 5


@dataclass(frozen=True)
class SeparateDraft:
    table: Mapping[str, Any]
    size: int | None
    """The bytes of its weights, if they are known."""
    measured: DraftGain | None
    at_hand: bool
    """Its weights are on this machine, or can be downloaded."""

    @property
    def loses(self) -> bool:
        return bool(self.measured and self.measured.gain <= 1)

    def __str__(self) -> str:
        size = f" ({format_size(self.size)})" if self.size else ""
        gain = "No measurement of it is known; others decode 1.8 to 2.7 times as fast"
        if self.measured:
            gain = f"On a Spark it decoded {self.measured.gain:g} times as fast"
            gain += f" ({self.measured.source})"
        return f"vLLM's recipe names the draft {self.table['model']}{size}. {gain}."


def with_tokens(table: Mapping[str, Any], tokens: int) -> dict[str, Any]:
    """Under load the GPU has no time to spare for guesses, so the draft shortens and then stops."""
    changed = {**table, TOKENS: tokens}
    if can_taper(table):
        changed[f"{TOKENS}_per_batch_size"] = [
            [1, _FEW_REQUESTS, tokens],
            [_FEW_REQUESTS + 1, _MANY_REQUESTS, 1],
            [_MANY_REQUESTS + 1, 65536, 0],
        ]
    return changed


def can_taper(table: Mapping[str, Any]) -> bool:
    adapts = table.get("enable_adaptive_verification")
    return not adapts and bool(_TAPERS.fullmatch(table.get("method", "mtp")))


def has_draft_head(model: ModelFiles) -> bool:
    """Its tensors are named `mtp`, or are numbered as the layer after the last."""
    config = model.config
    config |= text if isinstance(text := config.get("text_config"), dict) else {}
    if not any(config.get(key) for key in _HEAD_COUNTS):
        return False
    head = re.compile(
        rf"(^|\.)(mtp(_\w+)?|layers\.{re.escape(str(config.get('num_hidden_layers')))})\."
    )
    listed = [name for name, file in weight_map(model).items() if file in model.sizes]
    return any(map(head.search, listed or outline_of(model).tensor_names))


def own_head(request: ModelRequest, upstream: Upstream | None, gpu: Gpu) -> dict[str, Any] | None:
    """A configuration may declare a head that was dropped, so only its tensors count."""
    tables = [each for each in (upstream.drafts(gpu) if upstream else ()) if "model" not in each]
    if upstream and upstream.relation == "same" and tables and "mtp" not in tables[0]["method"]:
        return tables[0]
    with suppress(ArchwrightError):
        if request.files and has_draft_head(request.files):
            return next((each for each in tables if "mtp" in each["method"]), _USUAL_HEAD)
    return None


def separate_draft(
    request: ModelRequest, upstream: Upstream | None, gpu: Gpu, gains: Sequence[DraftGain]
) -> SeparateDraft | None:
    """A draft is trained for one model, so a fine-tune does not get that of its base."""
    tables = upstream.drafts(gpu) if upstream and upstream.relation != "base" else ()
    if not (table := next((each for each in tables if "model" in each), None)):
        return None
    repository, files = hub.Repository(table["model"]), request.files
    listing = repository.kept_listing()
    if not listing and files and files.listing and not hub.is_offline():
        with suppress(ArchwrightError):
            listing = repository.listing(_BRIEF_SECONDS)
    known = listing.files if listing else {}
    weights = [name for name in known if name.endswith(".safetensors")]
    online = not hub.is_offline() and bool(files and (files.listing or not files.repository))
    return SeparateDraft(
        table,
        sum(known[name].size for name in weights) or None,
        next((each for each in gains if each.draft.search(repository.name.lower())), None),
        online or all(map(repository.cached_by_user, weights or ["model.safetensors"])),
    )


def ways_to_draft(table: Mapping[str, Any], has_experts: bool, reason: str) -> Iterator[Proposal]:
    """A draft would inherit the model's --moe-backend, though its experts are often in bfloat16."""
    first, second = dict(table), {k: v for k, v in table.items() if not k.endswith("_backend")}
    if has_experts:
        first.setdefault("moe_backend", "triton")
        second["moe_backend"] = "auto"
    if can_taper(table):
        reason += (
            f" It guesses one token above {_FEW_REQUESTS} requests at once, "
            f"and none above {_MANY_REQUESTS}."
        )
    for way in [first] if first == second else [first, second]:
        yield Proposal({DRAFT: with_tokens(way, way[TOKENS])}, reason)
