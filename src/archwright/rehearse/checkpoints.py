"""Gives a rehearsal the outlines of its checkpoints, and says what they leave open."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archwright.engine.arguments import options_in
from archwright.engine.model_files import ModelFiles
from archwright.engine.other_models import DRAFT
from archwright.engine.outline import Outline, outline_of
from archwright.environment.probing import Events
from archwright.rehearse.probes import events
from archwright.rehearse.report import Rehearsal

_FORMATS = {
    **{name: name for name in ("auto", "hf", "mistral", "safetensors")},
    **dict.fromkeys(("fastsafetensors", "instanttensor", "runai_streamer"), "safetensors"),
}
"""For each `--load-format` that reads safetensors, the plain one that takes the same files."""
_NO_TENSORS = (2).to_bytes(8, "little") + b"{}"


@dataclass(frozen=True)
class Checkpoints:
    """Those of a model and of its draft."""

    outlines: Mapping[str, Outline]
    models: Mapping[str, ModelFiles]
    load_format: str | None

    @property
    def digests(self) -> dict[str, str | None]:
        return {name: outline.digest for name, outline in self.outlines.items()}

    def lay_out(self, copies: Mapping[str, Path]) -> None:
        """Add to the copies of the small files what probes/checkpoint.py reads."""
        for name, outline in self.outlines.items():
            folder = copies[name]
            if outline.path:
                outline.lay_out(folder, folder / events.VALUES_FILE)
            elif _is_mistral(self.models[name]):
                (folder / "consolidated.safetensors").write_bytes(_NO_TENSORS)
            if not outline.unread:
                orders = {"load_format": self.load_format, "fault": outline.fault}
                (folder / events.ORDERS_FILE).write_text(json.dumps(orders))

    def added_to(self, result: Rehearsal, seen: Events) -> Rehearsal:
        loaded = seen.of(events.CheckpointLoaded)
        counts = {each.is_draft: each.tensors for each in loaded}
        fields = {
            "tensors_checked": counts.get(False),
            "checkpoint_fault": result.verdict == "fails" and bool(seen.of(events.CheckpointFault)),
            "unchecked": (*self._unchecked(seen), *result.unchecked),
        }
        return result.model_copy(update=fields)

    def _unchecked(self, seen: Events) -> Iterator[str]:
        for at, (name, outline) in enumerate(self.outlines.items()):
            whose = f"{name}'s" if at else "the checkpoint's"
            if outline.unread:
                yield (
                    f"Whether {whose} tensors are all there, in the right shapes and with usable "
                    f"scales: {outline.unread}."
                )
            read, present = outline.values_read
            if read < present:
                yield f"The values of {present - read:,} of {whose} {present:,} scattered scales."
        yield from (each.text for each in seen.of(events.CheckpointGap))


def find_checkpoints(
    model: ModelFiles, others: Mapping[str, ModelFiles], arguments: Sequence[str]
) -> Checkpoints:
    options = options_in(arguments)
    draft, asked = str(options.get(DRAFT)), str(options.get("load-format", "auto")).lower()
    models = {model.name: model} | ({draft: others[draft]} if draft in others else {})
    unread = None if asked in _FORMATS else Outline(unread=f"--load-format is {asked}")
    outlines = {name: unread or outline_of(each) for name, each in models.items()}
    return Checkpoints(outlines, models, _FORMATS.get(asked))


def _is_mistral(model: ModelFiles) -> bool:
    """vLLM reads params.json only if it finds such a file of weights beside it."""
    named = any(re.fullmatch(r"consolidated[^/]*\.safetensors", name) for name in model.sizes)
    return "params.json" in model.files and (named or "config.json" not in model.files)
