"""Reads a CMake file as it is written, without running it."""

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

LISTS = "CMakeLists.txt"

_TOKEN = re.compile(
    r"""\#\[(?P<c>=*)\[.*?\](?P=c)\] | \#[^\n]* | \[(?P<b>=*)\[.*?\](?P=b)\]
    | "(?:\\.|[^"\\])*" | [()] | (?:\\.|[^\s()"\#\\])+""",
    re.S | re.X,
)
_DEFINES_TARGET = re.compile(r"define_\w*extension_target|add_custom_target")


@dataclass(frozen=True)
class Command:
    line: int
    name: str
    arguments: tuple[str, ...]


def parse_commands(text: str) -> Iterator[Command]:
    name, words, depth, line, counted = "", [""], 0, 1, 0
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word == "(":
            depth += 1
        elif word == ")":
            depth = max(depth - 1, 0)
            if not depth:
                yield Command(line, name, tuple(words))
        elif word.startswith("#"):
            continue
        elif depth:
            words.append(word.strip('"'))
        else:
            name, words = word.lower(), []
            line += text.count("\n", counted, token.start())
            counted = token.start()


def commands_of(file: Path) -> list[Command]:
    """The commands of a file; none if there is no such file."""
    return list(parse_commands(file.read_text(errors="replace"))) if file.is_file() else []


def targets_of(file: Path, known: Container[str] = ()) -> list[str]:
    """The targets that a file defines: by the commands that define `known`, or by vLLM's own."""
    commands = [command for command in commands_of(file) if command.arguments]
    first = {command.arguments[0]: command.name for command in reversed(commands)}
    defining = {first[name] for name in first if name in known} - {"set"}
    names = (
        command.arguments[0]
        for command in commands
        if command.name in defining or _DEFINES_TARGET.fullmatch(command.name)
    )
    return [name for name in dict.fromkeys(names) if name.isidentifier()]
