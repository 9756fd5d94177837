"""Guesses which gate of a CMakeLists.txt is behind a file, so that a message can point to it.

No verdict and no command depends on this. The file's text gives the blocks, those that were skipped
included; CMake's trace gives the lines that ran and the values that they had.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from archwright.core.files import read_text
from archwright.core.models import parse_json
from archwright.gpu.arch import Arch
from archwright.plan.project import ConfiguredProject
from archwright.source.cmake_text import LISTS, Command, parse_commands

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_ARCH = re.compile(r"([7-9]|1\d)\.(\d)([af]?)f?(?:\+PTX)?")
_SOURCE = re.compile(r"(?:\$\{\w+_DIR\}/)?([^$]+\.(?:cu|cpp|cc))")
_MACRO = re.compile(r"-D(\w+)(?:=.*)?|(\w*ENABLE_\w+)=\d+")


@dataclass(frozen=True)
class ArchList:
    """A list of architectures that the project wrote down."""

    variable: str
    line: int
    text: str

    @property
    def architectures(self) -> list[Arch]:
        found = filter(None, map(_ARCH.fullmatch, self.text.split(";")))
        return list(dict.fromkeys(Arch(int(each[1]), int(each[2]), each[3]) for each in found))

    def __str__(self) -> str:
        listed = f' "{self.text}"' if self.text else ""
        return f"{self.variable}{listed} ({LISTS}:{self.line})"


@dataclass(frozen=True)
class Gate:
    """An `if` block, or a call that is given sources, which depends on a list of architectures."""

    admits: ArchList
    opened: bool
    sources: tuple[str, ...]
    """The files, or patterns of files, that the block names."""
    macros: tuple[str, ...]


@dataclass(frozen=True)
class Gates:
    blocks: tuple[Gate, ...]
    lists: dict[Path, ArchList]
    """For a compiled source, the list that gave it its architectures."""


def read_gates(project: ConfiguredProject) -> Gates:
    commands = list(parse_commands(read_text(project.source / LISTS)))
    position = {command.line: at for at, command in enumerate(commands)}
    trace = [command for command in _read_trace(project) if command.line in position]
    ran = {command.line for command in trace}
    known: dict[str, ArchList] = {}
    blocks: dict[int, Gate] = {}
    lists: dict[Path, ArchList] = {}
    compiled = {unit.source for unit in project.units}
    for command in trace:
        written = commands[position[command.line]].arguments
        if command.name in ("if", "elseif"):
            pairs = zip(("", *written), written, strict=False)
            names = [word for before, word in pairs if before not in ("NOT", "IN_LIST")]
            if tested := [known[name] for name in names if name in known]:
                body = _branch(commands, position[command.line])
                blocks.setdefault(command.line, _gate(tested[0], body, ran))
        elif command.name != "message" and (admits := _list_in(command, written, known)):
            words = ";".join(command.arguments).split(";")
            if sources := [project.source / word for word in words if word.endswith(".cu")]:
                lists |= dict.fromkeys(sources, admits)
                if admits.line == command.line:
                    files = tuple(map(project.name_of, sources))
                    opened = compiled.issuperset(sources)
                    blocks[command.line] = Gate(admits, opened, files, _macros(words))
            else:
                known[command.arguments[0]] = admits
    return Gates(tuple(gate for gate in blocks.values() if gate.sources or gate.macros), lists)


def _read_trace(project: ConfiguredProject) -> Iterator[Command]:
    with project.trace.open(encoding="utf-8", errors="replace") as stream:
        for line in stream:
            event = parse_json(line, project.trace) if LISTS in line else {}
            if "file" in event and project.locate(event["file"]) == project.source / LISTS:
                yield Command(event["line"], event["cmd"].lower(), tuple(event["args"]))


def _list_in(
    command: Command, written: tuple[str, ...], known: dict[str, ArchList]
) -> ArchList | None:
    """The architectures among a command's arguments, told by their values and by no name."""
    own: list[str] = []
    named: list[ArchList] = []
    for value, text in zip(command.arguments[1:], written[1:], strict=False):
        listed = [word for word in value.split(";") if _ARCH.fullmatch(word)]
        reference = _REFERENCE.fullmatch(text)
        if reference and len(listed) < 2:
            # The project's target, or what an earlier gate has left of it.
            named += [known[reference[1]]] if reference[1] in known else []
        elif reference and reference[1] in known and not _has_sources(command):
            return known[reference[1]]
        else:
            own += listed
    if own:
        return ArchList(command.arguments[0], command.line, ";".join(dict.fromkeys(own)))
    if named and not _has_sources(command):
        # A helper that holds the list itself, and is given only the target.
        return ArchList(command.arguments[0], command.line, "")
    return next(iter(named), None)


def _has_sources(command: Command) -> bool:
    return any(word.endswith(".cu") for word in command.arguments)


def _branch(commands: list[Command], start: int) -> list[Command]:
    depth = 0
    for end in range(start + 1, len(commands)):
        name = commands[end].name
        if not depth and name in ("elseif", "else", "endif"):
            return commands[start + 1 : end]
        depth += (name == "if") - (name == "endif")
    return commands[start + 1 :]


def _gate(admits: ArchList, body: list[Command], ran: set[int]) -> Gate:
    words = [word for command in body if command.name != "message" for word in command.arguments]
    sources = [match[1] for match in map(_SOURCE.fullmatch, words) if match]
    opened = any(command.line in ran for command in body)
    return Gate(admits, opened, tuple(dict.fromkeys(sources)), _macros(words))


def _macros(words: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(each[1] or each[2] for each in map(_MACRO.fullmatch, words) if each))


def skipped_sources(project: ConfiguredProject, gate: Gate) -> list[str]:
    """What a closed gate names and no other gate brought in."""
    names = [unit.name for unit in project.units]
    sources = () if gate.opened else gate.sources
    return [source for source in sources if not any(fnmatchcase(name, source) for name in names)]
