"""Parses unified diffs."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from archwright.core.errors import InputError
from archwright.recipe.patch import Patch

_HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_EMPTY = re.compile(
    r'diff --git (?P<name>"?a/.*?|\S+) (?:"?b/.*|\S+)\n(?P<what>new|deleted) file mode \d+ *\n'
    r"(?!(?:index .*\n)?--- )"
)
_UNSUPPORTED = ("GIT binary patch", "Binary files ", "rename from ", "copy from ")


@dataclass(frozen=True)
class Hunk:
    line: int
    """Where `old` starts in the file, counted from 0."""
    old: tuple[str, ...]
    new: tuple[str, ...]


@dataclass(frozen=True)
class FileChange:
    path: str
    creates: bool
    deletes: bool
    hunks: tuple[Hunk, ...]


def split_lines(text: str) -> list[str]:
    """Split at LF alone: source files hold form feeds, which `splitlines` would split at."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def parse_patch(patch: Patch) -> list[FileChange]:
    lines = split_lines(patch.text if patch.text.endswith("\n") else patch.text + "\n")
    changes = []
    at = 0
    while at < len(lines):
        if lines[at].startswith(_UNSUPPORTED):
            raise _malformed(patch, at, "binary changes, renames and copies are not supported")
        if _HUNK.match(lines[at]):
            raise _malformed(patch, at, "a hunk has no file header, or the one before is too long")
        if empty := _empty_file(patch, lines, at):
            changes.append(empty)
        if not (lines[at].startswith("--- ") and "".join(lines[at + 1 : at + 2])[:4] == "+++ "):
            at += 1
            continue
        old, new = (_path(patch, lines[n][4:], n) for n in (at, at + 1))
        at += 2
        hunks = []
        while at < len(lines) and lines[at].startswith("@@"):
            hunk, at = _hunk(patch, lines, at)
            hunks.append(hunk)
        if (old and new and not hunks) or not (path := new or old):
            raise _malformed(patch, at, "a file header needs a file name and a hunk")
        if at < len(lines) and re.match(r"\+|-(?!--? |--$)", lines[at]):
            raise _malformed(patch, at, "the hunk has more lines than its header says")
        changes.append(FileChange(path, old is None, new is None, tuple(hunks)))
    if not changes:
        raise InputError(f"{patch.name} holds no unified diff: it has no '---' and '+++' lines")
    return changes


def _malformed(patch: Patch, at: int, cause: str) -> InputError:
    return InputError(f"{patch.name}, line {at + 1}: {cause}")


def _empty_file(patch: Patch, lines: list[str], at: int) -> FileChange | None:
    """git gives an empty file that comes or goes a header, but no '---' line and no hunk."""
    header = lines[at].startswith("diff --git ") and _EMPTY.match("".join(lines[at : at + 4]))
    if not (header and (path := _path(patch, header["name"], at))):
        return None
    return FileChange(path, header["what"] == "new", header["what"] == "deleted", ())


def _path(patch: Patch, text: str, at: int) -> str | None:
    name = text.split("\t")[0].strip()
    if re.fullmatch(r'"(?:[^"\\]|\\[0-3][0-7]{2}|\\["\\])+"', name):  # git quotes unusual names.
        name = (
            name[1:-1].encode().decode("unicode_escape").encode("latin-1").decode(errors="replace")
        )
    if name == "/dev/null":
        return None
    path = PurePosixPath(re.sub(r"^[ab]/", "", name))
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
        raise _malformed(patch, at, f"{name!r} is not a path inside the source")
    return str(path)


def _hunk(patch: Patch, lines: list[str], at: int) -> tuple[Hunk, int]:
    if not (header := _HUNK.match(lines[at])):
        raise _malformed(patch, at, "not a hunk header like '@@ -1,3 +1,4 @@'")
    counts = int(header[2] or 1), int(header[4] or 1)
    old: list[str] = []
    new: list[str] = []
    while (len(old), len(new)) != counts:
        at += 1
        line = lines[at] if at < len(lines) else "?"
        sign, text = (" ", line) if line == "\n" else (line[0], line[1:])
        if lines[at + 1 : at + 2] and lines[at + 1].startswith("\\"):
            text, at = text.removesuffix("\n"), at + 1
        old += [text] * (sign in " -")
        new += [text] * (sign in " +")
        if sign not in " -+" or len(old) > counts[0] or len(new) > counts[1]:
            raise _malformed(patch, at, "the hunk does not have the lines that its header says")
    return Hunk(int(header[1]) - bool(old), tuple(old), tuple(new)), at + 1
