"""Runs the real preprocessor over a unit's own code, with every outside header empty.

That takes hundredths of a second where a compile takes minutes, and leaves exactly the branches
that the unit's macros and architecture select.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

from archwright.core import process
from archwright.core.errors import ArchwrightError
from archwright.gpu.arch import Arch
from archwright.plan.project import ConfiguredProject
from archwright.plan.unit import Unit

_SUFFIXES = {".cu", ".cuh", ".cpp", ".cc", ".c", ".h", ".hpp", ".inl", ".inc"}
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([\w./+-]+)[">]', re.M)
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|ifdef|ifndef|elif|else|endif)\b(.*)", re.M)
_FATAL = re.compile(r".*fatal error: .*")


class PreprocessError(ArchwrightError):
    """A unit could not be read to its end."""


class Sources:
    """The project's C++ files, as written and as each unit sees them."""

    def __init__(self, project: ConfiguredProject, scratch: Path) -> None:
        self._project = project
        self._scratch = scratch
        self._empty = scratch / "include"
        names = {name for text in self.written.values() for name in _INCLUDE.findall(text)}
        for name in sorted(names, reverse=True):
            path = self._empty / name
            if not name.startswith("/") and ".." not in PurePosixPath(name).parts:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()

    @cached_property
    def written(self) -> dict[Path, str]:
        """The files in the top-level folders that hold units, and any generated unit."""
        source = self._project.source
        paths = {unit.source for unit in self._project.units}
        for top in {p.relative_to(source).parts[0] for p in paths if p.is_relative_to(source)}:
            folder = source / top
            paths.update(folder.rglob("*") if folder.is_dir() else source.iterdir())
        return {
            path: path.read_text(encoding="utf-8", errors="replace")
            for path in sorted(paths)
            if path.suffix in _SUFFIXES and path.is_file()
        }

    def preprocessed(self, unit: Unit, device: Arch | None = None) -> str:
        """The unit as the host compiler sees it, or the device compiler for `device`."""
        folders = [self._project.locate(value) for _, value in unit.option_values("-I")]
        own = [folder for folder in folders if folder in self._folders]
        argv: list[str | Path] = [
            *(self._project.preprocessor, "-E", "-x", "c++", "-std=c++20", "-nostdinc", "-w"),
            *(f"-D{macro}" for macro in self._predefined(unit, device)),
            *(option + value for option, value in unit.option_values("-D", "-U")),
            *(f"-I{folder}" for folder in (*own, self._empty)),
            unit.source,
        ]
        # An #error, or a test of a macro from an outside header, is no reason to stop. GCC then
        # deletes a file named with -o, and mixes its complaints into a shared stream.
        with tempfile.NamedTemporaryFile(dir=self._scratch) as output:
            redirect = ["/bin/sh", "-c", 'exec "$@" > "$0"', output.name]
            result = process.run([*redirect, *argv], check=False, timeout=120)
            text = output.read().decode(errors="replace")
        if (fatal := _FATAL.search(result.output)) or result.returncode not in (0, 1) or not text:
            raise PreprocessError(fatal[0] if fatal else result.output.strip() or "no output")
        return text

    def outside_headers(self, preprocessed: str) -> set[str]:
        """The names that were given an empty header in that text."""
        return set(re.findall(rf'^# 1 ".*/{self._scratch.name}/include/(.+)"', preprocessed, re.M))

    @cached_property
    def _folders(self) -> set[Path]:
        return {folder for path in self.written for folder in path.parents}

    def _predefined(self, unit: Unit, device: Arch | None) -> Iterator[str]:
        major, minor = self._project.cuda
        yield from (f"{name}_VERSION={major * 1000 + minor * 10}" for name in ("CUDA", "CUDART"))
        if unit.is_cuda:
            yield from ("__CUDACC__", "__NVCC__")
            yield from (f"__CUDACC_VER_MAJOR__={major}", f"__CUDACC_VER_MINOR__={minor}")
        if device:
            number = device.major * 100 + device.minor * 10
            yield f"__CUDA_ARCH__={number}"
            if device.suffix:
                yield f"__CUDA_ARCH_FAMILY_SPECIFIC__={number}"
            if device.suffix == "a":
                yield f"__CUDA_ARCH_SPECIFIC__={number}"
                yield f"__CUDA_ARCH_FEAT_SM{number // 10}_ALL"


@contextmanager
def read_sources(project: ConfiguredProject) -> Iterator[Sources]:
    with tempfile.TemporaryDirectory(prefix="archwright-plan-") as scratch:
        yield Sources(project, Path(scratch))


def conditions_around(text: str, line: int) -> list[str]:
    """The conditions of the `#if` blocks that enclose a line, outermost first."""
    enclosing: list[str] = []
    before = "\n".join(text.split("\n")[:line])
    for kind, condition in directives(before):
        if kind.startswith("if"):
            enclosing.append(condition)
        elif kind == "endif":
            del enclosing[-1:]
        elif enclosing:
            enclosing[-1] += f" {condition}"
    return enclosing


def directives(text: str) -> list[tuple[str, str]]:
    """Each conditional directive: its name, and its condition on one line."""
    found = _CONDITIONAL.findall(text.replace("\\\n", " "))
    return [(kind, " ".join(rest.split("//")[0].split())) for kind, rest in found]
