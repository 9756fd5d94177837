"""Applies unified diffs exactly: every context line must match, though a hunk may have moved."""

from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import replace_files
from archwright.recipe.patch import Patch
from archwright.source.diffs import FileChange, Hunk, parse_patch, split_lines


class PatchError(ArchwrightError):
    """A well-formed patch that does not fit the source."""


class _Fit(NamedTuple):
    """The lines that a hunk matched, and how far they are from where it expected them."""

    start: int
    end: int
    distance: int

    def beats(self, other: "_Fit") -> bool:
        """Of two matches, the one that contains the other is the better; or else the nearer."""
        for outer, inner in ((other, self), (self, other)):
            if outer.start <= inner.start and inner.end <= outer.end:
                return outer is self
        return self.end > self.start and self.distance < other.distance


def _reversed(change: FileChange) -> FileChange:
    hunks, growth = [], 0
    for hunk in change.hunks:
        hunks.append(Hunk(hunk.line + growth, hunk.new, hunk.old))
        growth += len(hunk.new) - len(hunk.old)
    return FileChange(change.path, change.deletes, change.creates, tuple(hunks))


def _changed(patch: Patch, change: FileChange, text: str) -> tuple[str, list[_Fit]]:
    lines = split_lines(text)
    result: list[str] = []
    fits = []
    done = shift = 0
    for number, hunk in enumerate(change.hunks, 1):
        size = len(hunk.old)
        starts = sorted(
            range(done, len(lines) - size + 1), key=lambda n: abs(n - hunk.line - shift)
        )
        start = next((n for n in starts if tuple(lines[n : n + size]) == hunk.old), None)
        if start is None:
            missing = next((line for line in hunk.old if line not in lines), None)
            cause = f"the file has no line {missing.strip()!r}" if missing else "its lines differ"
            raise PatchError(
                f"{patch.name} does not apply to {change.path}: "
                f"hunk {number} (at line {hunk.line + 1}): {cause}"
            )
        result += [*lines[done:start], *hunk.new]
        done, shift = start + size, start - hunk.line
        fits.append(_Fit(start, done, abs(shift)))
    return "".join([*result, *lines[done:]]), fits


def read_file(source: Path, name: str) -> str | None:
    """The text of a file that a patch names, with every byte kept; None if there is none."""
    file = source / name
    if not file.resolve().is_relative_to(source.resolve()):
        raise InputError(f"a patch names {name}, which leads outside the source")
    return file.read_bytes().decode(errors="surrogateescape") if file.is_file() else None


def _try(
    patch: Patch, source: Path, only: Container[str] | None, *, reverse: bool = False
) -> tuple[dict[str, str | None], list[_Fit]]:
    """The new text of each file (None if deleted), and where each hunk fits. Changes nothing."""
    changes = [change for change in parse_patch(patch) if only is None or change.path in only]
    texts = {change.path: read_file(source, change.path) for change in changes}
    fits: list[_Fit] = []
    for change in map(_reversed, reversed(changes)) if reverse else changes:
        text = texts[change.path]
        if (text is None) != change.creates:
            cause = "the file exists already" if change.creates else "there is no such file"
            raise PatchError(f"{patch.name} does not apply to {change.path}: hunk 1: {cause}")
        text, found = _changed(patch, change, text or "")
        if change.deletes and text:
            raise PatchError(f"{patch.name} deletes {change.path}, which has lines that it lacks")
        texts[change.path] = None if change.deletes else text
        fits = found + fits if reverse else fits + found
    return texts, fits


def is_applied(patch: Patch, source: Path, *, only: Container[str] | None = None) -> bool:
    """Whether `source` has the patch's changes already.

    A patch may fit both ways: one that appends lines, or whose context is in the file twice.
    """
    try:
        _, backward = _try(patch, source, only, reverse=True)
    except PatchError:
        return False
    try:
        _, forward = _try(patch, source, only)
    except PatchError:
        return True
    return 2 * sum(map(_Fit.beats, backward, forward)) > len(forward)


def is_among(patch: Patch, applied: Iterable[Patch]) -> bool:
    """Whether one of the `applied` patches made the same changes, and no later one undid them."""

    def edits(changes: Iterable[FileChange]) -> set[object]:
        return {(c.path, c.creates, *((hunk.old, hunk.new) for hunk in c.hunks)) for c in changes}

    own, found = parse_patch(patch), False
    for other in map(parse_patch, applied):
        found = other == own or (found and edits(other) != edits(map(_reversed, own)))
    return found


def apply_patch(patch: Patch, source: Path, *, only: Container[str] | None = None) -> None:
    """Apply `patch`, or with `only` its changes to those files. After an error, none is changed."""
    write_files(_try(patch, source, only)[0], source)


def write_files(texts: Mapping[str, str | None], source: Path) -> None:
    """Replace files under `source`; None deletes one."""
    replace_files(
        {
            source / name: None if text is None else text.encode(errors="surrogateescape")
            for name, text in texts.items()
        }
    )
