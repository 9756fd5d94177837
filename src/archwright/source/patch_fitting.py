"""Applies a recipe's patches to another source than their own, and says how each fared."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from archwright.core.text import listed
from archwright.recipe.patch import Patch
from archwright.source.custom.repair import repair_patch
from archwright.source.diffs import parse_patch
from archwright.source.following import follow_code
from archwright.source.patch_header import Kind, read_header
from archwright.source.patching import PatchError, apply_patch, is_applied, read_file, write_files

Applier = Callable[[Sequence[Patch], Path], tuple[Patch, ...]]

_LOSS: dict[Kind, str] = {
    "needed": "The recipe needs it.",
    "gating": "The compile commands are changed instead.",
    "fix": "A rehearsal says whether the fault that it fixes remains.",
    "speed": "It only saves compile time.",
    "models": "Only --models needs it.",
}


@dataclass(frozen=True)
class PatchTrial:
    patch: str
    result: Literal["applies", "already upstream", "dropped", "needs work"]
    """`needs work` is a needed patch that does not fit; `dropped` is any other."""
    detail: str = ""
    moved: Patch | None = None
    """The patch as it was applied, if it had to follow its code to another place."""

    @property
    def holds(self) -> bool:
        """Whether the source ends up with the patch's changes."""
        return self.result not in ("dropped", "needs work")

    def __str__(self) -> str:
        return f"{self.patch}: {self.result}" + (f" ({self.detail})" if self.detail else "")


def fit_patches(
    patches: Sequence[Patch],
    source: Path,
    refused: Mapping[str, str] | None = None,
    on_moving: Callable[[Patch], None] = lambda _: None,
) -> list[PatchTrial]:
    """Apply each patch that fits `source`. `refused` gives reasons to leave some out.

    `on_moving` is given each patch that has followed its code, before it is applied.
    """
    trials: dict[str, PatchTrial] = {}
    for patch in patches:
        if is_applied(patch, source):
            trials[patch.name] = PatchTrial(patch.name, "already upstream")
            continue
        header = read_header(patch)
        lacking = [name for name in header.needs if not (name in trials and trials[name].holds)]
        reason = (refused or {}).get(patch.name) or _false_premise(patch, source)
        if lacking and not reason:
            reason = f"it needs {lacking[0]}"
        if not reason:
            try:
                apply_patch(patch, source)
            except PatchError as error:
                if moved := follow_code(patch, source):
                    on_moving(moved)
                    apply_patch(moved, source)
                    place = f"its code is now in {listed(sorted(_files(moved)))}"
                    trials[patch.name] = PatchTrial(patch.name, "applies", place, moved)
                    continue
                reason = "it does not apply to " + error.message.partition(" apply to ")[2]
        trials[patch.name] = (
            PatchTrial(
                patch.name,
                "needs work" if header.kind == "needed" else "dropped",
                f"{reason}. {_LOSS[header.kind]}",
            )
            if reason
            else PatchTrial(patch.name, "applies")
        )
    return list(trials.values())


def fit_beneath(
    ours: Sequence[Patch], theirs: Sequence[Patch], source: Path, apply: Applier
) -> tuple[list[PatchTrial], tuple[Patch, ...]]:
    """Fit `ours`, then `apply` the user's patches, and return what each step gave.

    A patch of ours that is not needed gives way to one of theirs that changes the same lines, or
    that makes its premise false.
    """
    touched = {name for patch in theirs for name in _files(repair_patch(patch, source))}
    places = {patch.name: _files(patch) for patch in ours}
    before = {name: read_file(source, name) for name in touched.union(*map(_files, ours))}

    def remember(moved: Patch) -> None:
        places[moved.name] = _files(moved)
        before.update({name: read_file(source, name) for name in _files(moved) - {*before}})

    def attempt(refused: Mapping[str, str]) -> tuple[list[PatchTrial], tuple[Patch, ...]]:
        write_files(before, source)
        trials, added = fit_patches(ours, source, refused, remember), apply(theirs, source)
        broken = {
            patch.name: reason
            for patch, trial in zip(ours, trials, strict=True)
            if added and trial.result == "applies" and (reason := _false_premise(patch, source))
        }
        return attempt({**refused, **broken}) if broken else (trials, added)

    try:
        return attempt({})
    except PatchError:
        overlapping = [
            patch.name
            for patch in reversed(ours)
            if read_header(patch).kind != "needed" and touched & places[patch.name]
        ]
        for aside in (*([name] for name in overlapping), overlapping):
            with suppress(PatchError):
                return attempt(dict.fromkeys(aside, "your patch changes the same lines"))
        raise


def _files(patch: Patch) -> set[str]:
    return {change.path for change in parse_patch(patch)}


def _false_premise(patch: Patch, source: Path) -> str | None:
    reasons = filter(None, (premise.broken_in(source) for premise in read_header(patch).assumes))
    return next((f"its premise is false: {reason}" for reason in reasons), None)
