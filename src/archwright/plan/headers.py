"""Finds headers that a unit includes and its compiler will not find.

Reading every unit with the real headers would take minutes. So each compiler is first asked which
of the names it has, and reads only the units that name another.
"""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path, PurePosixPath

from packaging.version import Version

from archwright.core import process
from archwright.core.findings import Finding
from archwright.core.text import listed
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit, without_outputs
from archwright.source.cmake_text import LISTS
from archwright.source.custom.external_pins import revisions

_SEARCHED = ("-I", "-isystem", "-iquote", "--options-file", "@")
_LACKED = re.compile(r'error: #error lacks "(.+)"')
_NOT_FOUND = re.compile(r"^(.+?):(\d+):\d+: fatal error: (.+): No such file or directory", re.M)


def suspects(project: ConfiguredProject, outside: Mapping[Unit, Set[str]]) -> Iterator[Unit]:
    """The units that name an outside header which is in none of their compiler's folders."""
    alike: dict[object, list[Unit]] = {}
    for unit in outside:
        alike.setdefault((unit.argv[0], *unit.option_values(*_SEARCHED)), []).append(unit)
    for units in alike.values():
        lacked = _lacked(project, units[0], {name for unit in units for name in outside[unit]})
        yield from (unit for unit in units if lacked & outside[unit])


def missing_header(project: ConfiguredProject, unit: Unit) -> tuple[str, str] | None:
    """The header at which the unit's own compiler stops, and the place that includes it."""
    found = _NOT_FOUND.search(_scan(project, unit))
    if not found or _is_generated(project, found[3]):
        return None
    return found[3], f"{project.name_of(project.locate(found[1]))}:{found[2]}"


def report_missing(missing: Mapping[Unit, tuple[str, str]]) -> Iterator[Finding]:
    for header, place in sorted(set(missing.values())):
        names = sorted({unit.name for unit in missing if missing[unit] == (header, place)})
        yield Finding(
            "missing-header",
            "error",
            f"{place} includes {header}, which the compiler cannot find. "
            f"{listed(names, 3)} would not compile.",
            "Add the header to the source with a patch. If it is another project's, such as "
            "CUTLASS's, the source may need another version of that; see `project.borrow`.",
        )


def check_cutlass(source: Path, headers: Path) -> Iterator[Finding]:
    """Warn if the CUTLASS in the folder `headers` is older than the one that `source` pins."""
    file = headers / "cutlass/version.h"
    text = file.read_text(errors="replace") if file.is_file() else ""
    found = ".".join(re.findall(r"#define CUTLASS_(?:MAJOR|MINOR|PATCH) +(\d+)", text))
    for tag in revisions(source / LISTS):
        if found and re.fullmatch(r"v\d+(\.\d+)*", tag) and Version(found) < Version(tag):
            yield Finding(
                "cutlass-older",
                "warning",
                f"The source pins CUTLASS {tag}, but the borrowed headers are those of {found}. "
                "The files that use CUTLASS may not compile, or may lack its later fixes.",
                "To use the pinned version, build CUTLASS from source; see docs/own-source.md.",
            )


def _lacked(project: ConfiguredProject, unit: Unit, names: Iterable[str]) -> set[str]:
    tests = (f'#if !__has_include("{name}")\n#error lacks "{name}"\n#endif\n' for name in names)
    return set(_LACKED.findall(_scan(project, unit, "".join(tests))))


def _scan(project: ConfiguredProject, unit: Unit, instead: str | None = None) -> str:
    """What the unit's command prints when it only lists the headers of the source or `instead`."""
    command = [word for word in without_outputs(unit.argv) if word not in ("-c", str(unit.source))]
    with tempfile.TemporaryDirectory(prefix="archwright-plan-") as scratch:
        source = unit.source
        if instead is not None:
            source = Path(scratch, f"probe{source.suffix}")
            source.write_text(instead, encoding="utf-8")
        command += [str(source), "-M", "-MF", f"{scratch}/headers"]
        return process.run(command, env=project.environment, cwd=project.build, check=False).output


def _is_generated(project: ConfiguredProject, header: str) -> bool:
    """Whether the build makes a file of that name before it compiles."""
    name = re.escape(PurePosixPath(header).name)
    rules = (project.build / "build.ninja").read_text(encoding="utf-8", errors="replace")
    return bool(re.search(rf"^build [^:\n]*(?<=[ /]){name}[ :]", rules, re.M))
