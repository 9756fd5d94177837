"""Kernels that a test of `__CUDA_ARCH__` turns into a trap, or into nothing, on this GPU."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from archwright.core.findings import Finding
from archwright.core.text import listed
from archwright.gpu.arch import Arch
from archwright.plan.outline import Function, SourceOutline, read_outline
from archwright.plan.preprocess import Sources, directives
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit

_TRAP = re.compile(
    r'(?:asm|__asm__)\s*(?:volatile|__volatile__)?\s*\(\s*"\s*trap\b[^;]*;?[^"]*"[^)]*\)\s*;'
    r"|__trap\s*\(\s*\)\s*;|assert\s*\(\s*(?:false|0)\b[^;]*;"
)
_IDLE = re.compile(
    r'printf\s*\((?:"(?:\\.|[^"\\])*"|[^;"])*;|return\s*;|\(void\)\s*\w+\s*;|[\s;{}]'
)


@dataclass(frozen=True)
class Guard:
    name: str
    """The kernel, or the class that wraps one."""
    place: str
    condition: str
    traps: bool
    compiled_as: Arch
    admits: Arch | None
    """An earlier GPU of the target's generation, for which the code is live."""
    alone: bool
    """Whether the unit has no live kernel beside it."""


def read_guards(project: ConfiguredProject, sources: Sources, unit: Unit) -> list[Guard]:
    arch = unit.compiled_as(project.arch)
    if arch is None:
        return []
    text = sources.preprocessed(unit, arch)
    outline = read_outline(text)
    entries = [function for function in outline.functions if _is_entry(function)]
    dead = {
        function: condition
        for function in outline.functions
        if _is_dead(function)
        and (condition := _condition(project, sources, function))
        and _is_used(function, outline, text)
    }
    if not dead:
        return []
    first = Arch(arch.major, 0, arch.suffix)
    has_sibling = arch.minor and arch.major == project.arch.major
    sibling = read_outline(sources.preprocessed(unit, first)) if has_sibling else outline
    alone = not any(_is_used(entry, outline, text) for entry in entries if entry not in dead)
    return [
        Guard(
            name=function.owner or function.name,
            place=f"{project.name_of(project.locate(function.file))}:{function.line}",
            condition=condition,
            traps=bool(_TRAP.search(function.body)),
            compiled_as=arch,
            admits=first if _is_live_in(sibling, function) else None,
            alone=alone and function in entries,
        )
        for function, condition in dead.items()
    ]


def check_guards(
    project: ConfiguredProject, guards: Mapping[Unit, Sequence[Guard]]
) -> Iterator[Finding]:
    users: dict[str, list[tuple[Unit, Guard]]] = {}
    for unit, found in guards.items():
        for guard in found:
            users.setdefault(guard.place, []).append((unit, guard))
    for uses in users.values():
        guard = max((guard for _, guard in uses), key=lambda guard: guard.alone)
        verdict = "That is harmless only if the engine never launches it on this GPU."
        if guard.admits:
            verdict = f"It admits {guard.admits}, of the same generation."
        elif guard.alone:
            verdict = f"No other kernel of the file is live. {verdict}"
        yield Finding(
            "guard-shuts-out",
            "error" if guard.admits else "warning",
            f"{guard.name} ({guard.place}) {'traps' if guard.traps else 'does nothing'} when "
            f"compiled for {guard.compiled_as}, because of `{guard.condition}`. It is used in "
            f"{listed([unit.source.name for unit, _ in uses], 3)}. {verdict}",
            f"Widen the condition to admit {project.arch} with a patch." if guard.admits else None,
        )


def _is_entry(function: Function) -> bool:
    """A kernel, or the method by which CUTLASS enters one."""
    return function.kernel or (bool(function.owner) and function.name in ("operator()", "invoke"))


def _is_dead(function: Function) -> bool:
    if len(function.body) > 2000:
        return False
    rest, traps = _TRAP.subn("", function.body)
    return (bool(traps) or _is_entry(function)) and not _IDLE.sub("", rest)


def _is_used(function: Function, outline: SourceOutline, text: str) -> bool:
    if function.kernel:
        return True
    if function.owner is None:
        return len(_mentions(function.name, text)) > 1
    # A wrapper is often named by a configuration class that this unit never uses.
    names = [function.owner]
    for name in names:
        for offset in _mentions(name, text):
            holders = [holder for holder, span in outline.classes if offset in span]
            if not holders:
                return True
            if holders[-1] not in names:
                names.append(holders[-1])
    return False


def _mentions(name: str, text: str) -> list[int]:
    return [match.start() for match in re.finditer(rf"\b{re.escape(name)}\b", text)]


def _is_live_in(outline: SourceOutline, function: Function) -> bool:
    return any(
        (other.file, other.line) == (function.file, function.line) and not _is_dead(other)
        for other in outline.functions
    )


def _condition(project: ConfiguredProject, sources: Sources, function: Function) -> str | None:
    """The test of the architecture within the function, as it is written."""
    lines = sources.written.get(project.locate(function.file), "").split("\n")
    found = directives("\n".join(lines[function.line - 1 : function.last_line]))
    tests = [test for _, test in found if "__CUDA_ARCH" in test and re.search(r"\d", test)]
    return tests[0] if tests else None
