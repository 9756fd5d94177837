"""Says where two wheels differ: in which file, which ELF section and which GPU module."""

import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from archwright.binary import fatbin
from archwright.binary.demangle import qualified_name
from archwright.binary.elf import Section, read_elf
from archwright.binary.reading import FormatError, Stream, read_at, size_of
from archwright.binary.wheel import Wheel
from archwright.core.files import sha256_file

_BLOCK = 1 << 20
_NOBITS = 8
_INFO = ".dist-info"


@dataclass(frozen=True)
class Difference:
    file: str
    """A member's path; the first wheel's own name if only the packing differs."""
    detail: str
    section: str | None = None
    module: int | None = None
    """Counted from 1."""

    def __str__(self) -> str:
        section = self.section and f"section {self.section}"
        module = self.module and f"module {self.module}"
        return f"{', '.join(map(str, filter(None, (self.file, section, module))))}: {self.detail}"


def compare_wheels(a: Path, b: Path) -> list[Difference]:
    """The differences between two wheels; none only if they are the same bytes."""
    with Wheel(a) as first, Wheel(b) as second:
        if sha256_file(a) == sha256_file(b):
            return []
        found = list(_members(first, second))
    # RECORD lists every hash, so it differs whenever anything else does.
    causes = [each for each in found if each.file != f"{first.dist_info}/RECORD"]
    packing = Difference(a.name, "the same files, with another order, time, mode or compression")
    return causes or found or [packing]


def _by_role(wheel: Wheel) -> dict[str, str]:
    """Members by name, without the version in the name of the `.dist-info` folder."""
    prefix = f"{wheel.dist_info}/"
    return {
        f"{_INFO}/{name.removeprefix(prefix)}" if name.startswith(prefix) else name: name
        for name in wheel.members
    }


def _members(first: Wheel, second: Wheel) -> Iterator[Difference]:
    left, right = _by_role(first), _by_role(second)
    for role in sorted(left.keys() | right.keys()):
        if role not in left or role not in right:
            yield Difference(left.get(role) or right[role], _only_in(role in left))
            continue
        name, other = left[role], right[role]
        if first.is_executable(name) != second.is_executable(other):
            yield Difference(name, f"executable {_only_in(first.is_executable(name))}")
        with first.open(name) as a, second.open(other) as b:
            detail = _first_difference(a, b)
        if not detail:
            continue
        places = []
        if first.is_elf(name) and second.is_elf(other):
            with tempfile.TemporaryFile() as a, tempfile.TemporaryFile() as b:
                first.copy(name, a)
                second.copy(other, b)
                with suppress(FormatError):
                    places = list(_sections(name, a, b))
                    detail += ", outside every section"
        yield from places or [Difference(name, detail)]


def _only_in(first: bool) -> str:
    return f"only in the {'first' if first else 'second'} wheel"


def _first_difference(a: Stream, b: Stream) -> str | None:
    offset, line, is_text = 0, 1, True
    while (left := a.read(_BLOCK)) == (right := b.read(_BLOCK)):
        if not left:
            return None
        offset, line = offset + len(left), line + left.count(b"\n")
        is_text = is_text and b"\0" not in left
    pairs = enumerate(zip(left, right, strict=False))
    at = next((at for at, (x, y) in pairs if x != y), min(len(left), len(right)))
    if is_text and b"\0" not in left + right:
        line += left.count(b"\n", 0, at)
        return f"differs from line {line}"
    return f"differs from byte {offset + at:#x}"


def _digest(stream: Stream, offset: int, size: int) -> bytes:
    digest, end = hashlib.sha256(), min(offset + size, size_of(stream))
    for start in range(offset, end, _BLOCK):
        digest.update(read_at(stream, start, min(_BLOCK, end - start), "a section"))
    return digest.digest()


def _named_sections(stream: Stream) -> dict[tuple[str, int], Section]:
    """The sections, keyed by name and by how many of that name came before."""
    seen: Counter[str] = Counter()
    named = {}
    for section in read_elf(stream, symbols=False).sections[1:]:
        seen[section.name] += 1
        named[section.name, seen[section.name]] = section
    return named


def _sections(file: str, a: Stream, b: Stream) -> Iterator[Difference]:
    left, right = _named_sections(a), _named_sections(b)
    for key in {**left, **right}:
        name = key[0]
        if key not in left or key not in right:
            yield Difference(file, _only_in(key in left), name)
            continue
        x, y = left[key], right[key]
        if x.size != y.size:
            detail = f"{x.size:,} bytes against {y.size:,}"
        elif x.type != _NOBITS and _digest(a, x.offset, x.size) != _digest(b, y.offset, y.size):
            detail = "the same size, other content"
        else:
            continue
        modules = []
        if name == fatbin.SECTION:
            with suppress(FormatError):
                modules = list(_modules(file, a, x, b, y))
        yield from modules or [Difference(file, detail, name)]


def _modules(file: str, a: Stream, x: Section, b: Stream, y: Section) -> Iterator[Difference]:
    left, right = fatbin.modules_in(a, x.offset, x.size), fatbin.modules_in(b, y.offset, y.size)
    if len(left) != len(right):
        yield Difference(file, f"{len(left)} modules against {len(right)}", x.name)
        return
    for number, (one, other) in enumerate(zip(left, right, strict=True), 1):
        if _digest(a, one.offset, one.size) != _digest(b, other.offset, other.size):
            held = [", ".join(map(str, module.images)) or "nothing" for module in (one, other)]
            detail = f"other code in {held[0]}" if held[0] == held[1] else " against ".join(held)
            if kernel := _a_kernel(a, one) or _a_kernel(b, other):
                detail += f" (the module of {kernel})"
            yield Difference(file, detail, x.name, number)


def _a_kernel(stream: Stream, module: fatbin.Module) -> str | None:
    names = fatbin.kernel_names(stream, module.images[0]) if module.images else []
    return qualified_name(names[-1]) if names else None
