"""Functions that a library would call and not hold: an `undefined symbol` at import."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from archwright.core.findings import Finding
from archwright.plan.gates import Gates
from archwright.plan.outline import Function, SourceOutline
from archwright.plan.preprocess import Sources, conditions_around
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit

# A name that is no member of an object and stands in no string.
_USE = re.compile(r'"(?:\\.|[^"\\\n])*"|(?:\.|->)\s*\w+|(\w+)')


@dataclass(frozen=True)
class Links:
    """What one unit gives to its library and takes from it, by unqualified name."""

    gives: frozenset[str]
    takes: Mapping[str, Function]
    """Each function that it uses and does not define, with its first user."""


def read_links(outline: SourceOutline) -> Links:
    free = [function for function in outline.functions if function.owner is None]
    outside = outline.declared - {function.name for function in free}
    takes: dict[str, Function] = {}
    for function in outline.functions if outside else ():
        for name in sorted(outside.intersection(_USE.findall(function.body))):
            takes.setdefault(name, function)
    return Links(frozenset(function.name for function in free if not function.local), takes)


def check_linkage(
    project: ConfiguredProject, gates: Gates, sources: Sources, links: Mapping[Unit, Links]
) -> Iterator[Finding]:
    for target in dict.fromkeys(name for unit in project.units for name in unit.libraries):
        units = [unit for unit in project.units if target in unit.libraries]
        if not all(unit in links for unit in units):
            continue
        settled = {name for unit in units for name in links[unit].gives}
        for unit in units:
            for name, caller in links[unit].takes.items():
                # A function that the project defines nowhere is another library's.
                if name not in settled and (homes := _defined_in(name, sources)):
                    yield _undefined(project, gates, sources, target, name, caller, homes[0])
                settled.add(name)


def _defined_in(name: str, sources: Sources) -> list[Path]:
    definition = re.compile(rf"^(?:\w[^\n;=(]*[ *&])?{name}\s*\([^;{{}}]*\)\s*\{{", re.M)
    homes = [p for p, text in sources.written.items() if name in text and definition.search(text)]
    return sorted(homes, key=lambda path: path.suffix != ".cu")


def _undefined(
    project: ConfiguredProject,
    gates: Gates,
    sources: Sources,
    target: str,
    name: str,
    caller: Function,
    home: Path,
) -> Finding:
    file = project.locate(caller.file)
    text = sources.written.get(file, "")
    lines = enumerate(text.split("\n")[caller.line - 1 : caller.last_line], caller.line)
    line = next((at for at, code in lines if re.search(rf"\b{name}\b", code)), caller.line)
    tested = set(re.findall(r"\w+", " ".join(conditions_around(text, line))))
    home_name = project.name_of(home)

    message = f"{name} is called by {caller.name} ({project.name_of(file)}:{line}), but "
    if any(other.source == home and target in other.libraries for other in project.units):
        message += f"a condition in {home_name} removes its definition."
    else:
        closed = [gate for gate in gates.blocks if not gate.opened and home_name in gate.sources]
        why = f": the gate {closed[0].admits} is closed" if closed else ""
        message += f"its source {home_name} is not compiled into {target}{why}."
    opened = [gate for gate in gates.blocks if gate.opened and tested & set(gate.macros)]
    if opened:
        macros = sorted({macro for gate in opened for macro in tested & set(gate.macros)})
        culprits = " and ".join(str(gate.admits) for gate in opened)
        message += f" The call is switched on by {', '.join(macros)}, defined under {culprits}."
    return Finding(
        "undefined-function",
        "error",
        f"{message} Importing {target} would fail with an undefined symbol.",
        f"Keep {project.arch} out of the gate that switches the call on, or compile {home_name}."
        if opened
        else f"Compile the definition in {home_name} into {target}, or guard the call.",
    )
