"""Cuts files that instantiate templates for many types down to the types that a model uses."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

Sources = dict[Path, str | None]
"""Files to compile. One that has a text is a new file, with only some of FlashInfer's in it."""

_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
_CLASS = re.compile(r"template class (\w+)<[^;]*;")
_MEMBER = re.compile(r"((?:\w+::)*(\w+)<.*?>)::~?\w+(?:\[\w+:\w+\])?\(")
_LAUNCHER = re.compile(r"(?:template void \w+(?=<)|INSTANTIATE_\w+(?=\())[^;]*;")
_SPELLINGS = {"SafeFP4": "__nv_fp4_e2m1", "half": "__half"}
"""The compiler's name for each type that the sources spell otherwise."""


def classes_for(functions: Sequence[str], files: Sequence[Path]) -> Sources:
    """Files that instantiate just the classes of which `functions` are members."""
    wanted: dict[str, set[str]] = {}
    for member in filter(None, map(_MEMBER.match, functions)):
        wanted.setdefault(member[2], set()).add(f"template class {member[1]};\n")
    texts = {file: _movable(file) for file in files if wanted}
    found: Sources = {}
    for name, lines in wanted.items():
        frames = [_CLASS.sub("", text) for text in texts.values() if name in _CLASS.findall(text)]
        if len({re.sub(r"#(if|endif).*|\s", "", frame) for frame in frames}) != 1:
            continue  # Which of them would give this class the right definitions is not known.
        # A header that only one file includes may define functions that no second file may have.
        for text in sorted(lines) if len(frames) > 1 else ["".join(sorted(lines))]:
            found[_named(name, text)] = frames[0] + text
    return found


def launchers_for(function: str, files: Sequence[Path]) -> Sources:
    """Each file's launchers for the same types as `function`: a tuner tries all their tiles."""
    if _MEMBER.match(function):
        return {}
    types, found = _types_in(function), Sources()
    for file in files:
        text = _movable(file)
        kept = _LAUNCHER.sub(lambda each: each[0] * (_types_in(each[0]) == types), text)
        if _LAUNCHER.search(kept):
            found[_named(file.name.partition(".")[0], str(types))] = kept
    return found


def _types_in(text: str) -> tuple[str, ...]:
    """The first four names among the arguments of a template or a macro."""
    arguments = re.search(r"[<(]([^>)]*)", text)
    names = re.findall(r"\b[A-Za-z_]\w*\b(?!::)", arguments[1] if arguments else "")
    return tuple(_SPELLINGS.get(name, name) for name in names[:4])


def _movable(file: Path) -> str:
    """The file's code, with the headers beside it named from `csrc`, which is always searched."""
    folder = file.parent.as_posix().rpartition("/csrc/")[2]

    def placed(include: re.Match[str]) -> str:
        is_beside = (file.parent / include[1]).exists()
        return f'#include "{folder}/{include[1]}"' if is_beside else include[0]

    return re.sub(r'#include "(.+)"', placed, _COMMENT.sub("", file.read_text()))


def _named(stem: str, content: str) -> Path:
    return Path(f"{stem}_{zlib.crc32(content.encode()):08x}.cu")
