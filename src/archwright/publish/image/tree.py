"""The files of a layer, without the owners, times and modes that they have on this machine."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path, PurePosixPath


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


@dataclass(frozen=True)
class File:
    content: Path | bytes
    executable: bool = False


@dataclass(frozen=True)
class Link:
    target: str


Tree = dict[str, Folder | File | Link]
"""By path from the image's root, without a leading slash."""


def inside(path: PurePosixPath | Path | str) -> str:
    """An absolute path in the image, as a tree names it."""
    return str(path).lstrip("/")


def read_tree(folder: Path, at: Path | str = "") -> Tree:
    """What `folder` holds, placed at the path `at`."""
    return dict(_walk(folder, f"{inside(at)}/".lstrip("/")))


def _walk(folder: Path, prefix: str) -> Iterator[tuple[str, Folder | File | Link]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            path = Path(entry)
            if entry.is_symlink():
                yield prefix + entry.name, Link(str(path.readlink()))
            elif entry.is_dir():
                yield prefix + entry.name, Folder()
                yield from _walk(path, f"{prefix}{entry.name}/")
            elif entry.is_file():
                yield prefix + entry.name, File(path, bool(entry.stat().st_mode & 0o100))


def without(tree: Tree, patterns: Iterable[str]) -> Tree:
    """Leave out the files and links that match a shell pattern, in which `*` spans folders."""
    unwanted = re.compile("|".join(map(translate, patterns)))
    return {
        name: entry
        for name, entry in tree.items()
        if isinstance(entry, Folder) or not unwanted.fullmatch(name)
    }


def in_order(tree: Tree) -> Tree:
    """The tree with every parent folder, each before what it holds."""
    whole = dict(tree)
    for name in tree:
        while (name := name.rpartition("/")[0]) and name not in whole:
            whole[name] = Folder()
    return {name: whole[name] for name in sorted(whole, key=lambda name: name.split("/"))}
