"""Facts about the engine's source that are checked before a kernel is removed on their account."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from archwright.core.errors import InputError
from archwright.core.text import listed

_PREMISE = re.compile(r"(only |nothing in )?([^`]+) ha(?:s|ve) `([^`]+)`")


@dataclass(frozen=True)
class Premise:
    """Each of `files` has `text`; or, with `only`, no other Python file of their package has."""

    files: tuple[str, ...]
    text: str
    only: bool

    def broken_in(self, source: Path) -> str | None:
        """Why the premise is false in `source`, if it is. Line breaks count as spaces."""
        pattern = re.compile(r"\s+".join(map(re.escape, self.text.split())).encode())

        def has(name: str) -> bool:
            return (source / name).is_file() and bool(pattern.search((source / name).read_bytes()))

        if not self.only:
            lacking = [name for name in self.files if not has(name)]
            return f"{listed(lacking)} does not have `{self.text}`" if lacking else None
        package = source / PurePosixPath(self.files[0]).parts[0]
        names = sorted(str(path.relative_to(source)) for path in package.rglob("*.py"))
        others = [name for name in names if name not in self.files and has(name)]
        return f"`{self.text}` is also in {listed(others, 2)}" if others else None


def parse_premise(text: str, origin: str) -> Premise:
    """`nothing in PACKAGE has` is `only` with no file of the package excepted."""
    match = _PREMISE.fullmatch(" ".join(text.split()))
    files = tuple(re.findall(r"[^,\s]+", match[2])) if match else ()
    if not (match and files) or any(re.search(r"^/|(^|/)\.\.?(/|$)", name) for name in files):
        raise InputError(
            f"{origin}: cannot read 'Assumes: {text}'",
            fix="Write: FILE has `TEXT`, or: only FILE, FILE have `TEXT`, or: nothing in PACKAGE "
            "has `TEXT`. Files are relative to the source's top folder.",
        )
    return Premise(files, match[3], bool(match[1]))
