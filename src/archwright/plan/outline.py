"""The functions of preprocessed C++: where each is declared or defined, and its body.

This follows braces and does not parse the language, so it needs no headers beyond the project's.
"""

import re
from dataclasses import dataclass, field

_TOKEN = re.compile(
    r"""^\#\ (?P<line>\d+)\ "(?P<file>[^\n]*)"[^\n"]*\n | ^\#[^\n]*
    | R"(?P<raw>\w*)\(.*?\)(?P=raw)" | "(?:\\.|[^"\\\n])*" | (?<!\w)'(?:\\.|[^'\\\n])+' | [{};]""",
    re.M | re.S | re.X,
)
_DIRECTIVE = re.compile(r"^#[^\n]*\n?", re.M)
_PIECE = re.compile(r'operator\s*\(\)|\w+|"[^"]*"|::|->|<<|[<>]=|\S')
_ATTRIBUTE = re.compile(r"__\w+__|decltype|alignas|requires|static_assert|noexcept")
_SCOPE = re.compile(r'(?:inline )?namespace\b(.*)|extern "C"')
_RECORDS = ("struct", "class", "union")


@dataclass(frozen=True)
class Function:
    name: str
    file: str
    line: int
    """Where the body opens."""
    last_line: int
    body: str
    owner: str | None
    """The class that it is defined in."""
    local: bool
    """Whether other units cannot link to it."""
    kernel: bool


@dataclass
class SourceOutline:
    declared: set[str] = field(default_factory=set)
    """Free functions that have a prototype."""
    functions: list[Function] = field(default_factory=list)
    classes: list[tuple[str, range]] = field(default_factory=list)
    """Each class, inner ones first, with the offsets of its text."""


@dataclass(frozen=True)
class _Head:
    """The text before a brace or a semicolon, without whatever is in brackets."""

    words: list[str]
    function: str | None


def read_outline(text: str) -> SourceOutline:
    outline = SourceOutline()
    scopes: list[tuple[bool, str]] = []  # Whether it is a class, and its name.
    scope_starts: list[int] = []
    file, line, counted = "", 1, 0
    start, depth = 0, 0
    head, opened = _Head([], None), ("", 0)
    for token in _TOKEN.finditer(text):
        mark = token[0]
        if token["file"] is not None:
            file, line, counted = token["file"], int(token["line"]), token.end()
        if mark not in ("{", "}", ";") or (depth and mark == ";"):
            continue
        line += text.count("\n", counted, token.start())
        counted = token.start()
        owner = scopes[-1][1] if scopes and scopes[-1][0] else None
        if depth:
            depth += 1 if mark == "{" else -1
            if depth:
                continue
            if head.function:
                body = _DIRECTIVE.sub("", text[start : token.start()])
                local = "static" in head.words or (False, "") in scopes
                kernel = "__global__" in head.words
                found = Function(head.function, *opened, line, body, owner, local, kernel)
                outline.functions.append(found)
        elif mark == "}":
            if owner:
                outline.classes.append((owner, range(scope_starts[-1], token.end())))
            del scopes[-1:], scope_starts[-1:]
        else:
            head = _read_head(text[start : token.start()])
            if mark == ";":
                if head.function and owner is None and head.words[0] != head.function:
                    outline.declared.add(head.function)
            elif scope := _scope(head):
                scopes.append(scope)
                scope_starts.append(start)
            else:
                depth, opened = 1, (file, line)
        start = token.end()
    return outline


def _read_head(text: str) -> _Head:
    words: list[str] = []
    function = None
    parentheses = angles = 0
    for piece in _PIECE.findall(_DIRECTIVE.sub("", text)):
        outside = not parentheses and not angles
        if piece in ("(", "["):
            parentheses += 1
            if outside and piece == "(" and function is None and _names_function(words):
                function = words[-1]
        elif piece in (")", "]"):
            parentheses = max(parentheses - 1, 0)
        elif parentheses:
            continue
        elif outside and "operator" in words[-2:]:
            words.append(piece)
        elif piece in ("<", ">"):
            angles = max(angles + (1 if piece == "<" else -1), 0)
        elif outside:
            words.append("".join(piece.split()))
    return _Head(words, function)


def _names_function(words: list[str]) -> bool:
    if not words or {"=", "typedef", "using"} & set(words):
        return False
    name = words[-1]
    return (name.isidentifier() or name == "operator()") and not _ATTRIBUTE.fullmatch(name)


def _scope(head: _Head) -> tuple[bool, str] | None:
    if match := _SCOPE.fullmatch(" ".join(head.words)):
        return False, "C" if match[1] is None else match[1].strip()
    if head.function or "enum" in head.words or "=" in head.words:
        return None
    for at, word in enumerate(head.words):
        if word in _RECORDS:
            names = [name for name in head.words[at + 1 :] if not _ATTRIBUTE.fullmatch(name)]
            return True, names[0] if names else word
    return None
