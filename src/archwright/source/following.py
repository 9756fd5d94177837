"""Rewrites a Python patch for a source in which its code has moved or been renamed.

A hunk goes to the one place in the package that has its lines, inside a class or function of the
same name. A long name still counts as the same if it has only gained or lost words in the middle.
"""

import ast
import builtins
import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath

from archwright.recipe.patch import Patch, patch_from
from archwright.source.diffs import Hunk, parse_patch, split_lines
from archwright.source.patching import read_file

_FIRST_DIFF = re.compile(r"^(?:diff |--- )", re.M)
_HUNK_HEADER = re.compile(r"^(@@ -(\d+).*? @@)(.*)", re.M)
_SCOPE = re.compile(r"^(?:class|(?:async )?def) (\w+).*", re.M)
_NAME = re.compile(r"([A-Za-z_]\w*)")
_WORD = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_FEWEST_WORDS = 3


def follow_code(patch: Patch, source: Path) -> Patch | None:
    """The patch as it applies to `source`. None if a hunk has no place, or more than one."""
    changes = parse_patch(patch)
    if any(each.creates or each.deletes or not each.path.endswith(".py") for each in changes):
        return None
    packages = {PurePosixPath(change.path).parts[0] for change in changes}
    files = (path for name in packages for path in (source / name).rglob("*.py"))
    names = sorted(str(path.relative_to(source)) for path in files if not path.is_symlink())
    old = {name: read_file(source, name) or "" for name in names}
    new = dict(old)
    hunks = (hunk for change in changes for hunk in change.hunks)
    for hunk, header in zip(hunks, _HUNK_HEADER.finditer(patch.text), strict=False):
        scope = _SCOPE.match(header[3].strip())
        if not (placed := _placed(hunk, scope[1] if scope else None, new)):
            return None
        new |= placed
    changed = [name for name in names if new[name] != old[name]]
    try:
        if any(_unbound(new[name]) - _unbound(old[name]) for name in changed):
            return None
    except (SyntaxError, ValueError):
        return None
    diffs = "".join(_diff(name, old[name], new[name]) for name in changed)
    return patch_from(patch.name, _FIRST_DIFF.split(patch.text, maxsplit=1)[0] + diffs)


def _placed(hunk: Hunk, scope: str | None, texts: Mapping[str, str]) -> dict[str, str] | None:
    """The one file that the hunk changes, with its new text. In a scope, less context will do."""
    before = _shared(hunk.old, hunk.new)
    after = _shared(hunk.old[before:][::-1], hunk.new[before:][::-1])
    if any(map(_SCOPE.match, hunk.old[:before])):
        scope = None
    for context in range(max(before, after), 0 if scope else max(before, after) - 1, -1):
        first, last = max(before - context, 0), max(after - context, 0)
        old, new = ("".join(side[first : len(side) - last]) for side in (hunk.old, hunk.new))
        found = list(_edits(old, new, scope, texts)) if old.strip() else []
        if found:
            return found[0] if len(found) == 1 else None
    return None


def _shared(old: Sequence[str], new: Sequence[str]) -> int:
    """How many lines both start with."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(old, new, strict=False))))


def _edits(
    old: str, new: str, scope: str | None, texts: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    pieces = _NAME.split(old)
    long = [name for name in pieces[1::2] if len(_WORD.findall(name)) >= _FEWEST_WORDS]
    pattern = re.compile("".join(r"(\w+)" if each in long else re.escape(each) for each in pieces))
    for file, text in texts.items():
        for match in pattern.finditer(text):
            pairs = list(zip(long, match.groups(), strict=True))
            head = text[: match.start()]
            inside = not scope or _is_same(scope, "".join(_SCOPE.findall(head)[-1:]))
            if inside and head[-1:] in ("", "\n") and all(_is_same(*pair) for pair in pairs):
                renamed = "".join(dict(pairs).get(piece, piece) for piece in _NAME.split(new))
                yield {file: head + renamed + text[match.end() :]}


def _is_same(name: str, other: str) -> bool:
    fewer, more = sorted((_WORD.findall(name), _WORD.findall(other)), key=len)
    if len(fewer) < _FEWEST_WORDS:
        return name == other
    rest = iter(more)
    return (fewer[0], fewer[-1]) == (more[0], more[-1]) and all(word in rest for word in fewer)


def _unbound(text: str) -> set[str]:
    """The names that a module reads and nowhere defines, such as one whose import is gone."""
    read: set[str] = set()
    bound = set(vars(builtins))
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name.partition(".")[0])
        else:
            bound.add(getattr(node, "name", None) or getattr(node, "arg", None) or "")
    return read - bound


def _diff(name: str, old: str, new: str) -> str:
    """A diff that names each hunk's scope as git does, so that it can be followed again."""
    lines = split_lines(old)

    def with_scope(header: re.Match[str]) -> str:
        scopes = [line for line in lines[: int(header[2]) - 1] if _SCOPE.match(line)]
        return f"{header[1]} {''.join(scopes[-1:])}".strip()

    diff = "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(lines, split_lines(new), f"a/{name}", f"b/{name}")
    )
    return f"diff --git a/{name} b/{name}\n{_HUNK_HEADER.sub(with_scope, diff)}"
