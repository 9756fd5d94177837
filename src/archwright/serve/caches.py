"""Makes sure, before any long work, that archwright and vLLM can write to their caches."""

import itertools
import os
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.store.cache import cache_root

_MOST_FOLDERS = 2000
"""How many folders of a cache are looked at, from the top down."""


def _usual_folders() -> dict[str, tuple[Path, Path]]:
    """By the variable that moves it: a cache, and its place under that variable's folder."""
    home = Path(os.environ.get("HOME") or "/")
    caches = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    return {
        "ARCHWRIGHT_CACHE": (cache_root(), Path()),
        "FLASHINFER_WORKSPACE_BASE": (home / ".cache/flashinfer", Path(".cache/flashinfer")),
        "TRITON_CACHE_DIR": (home / ".triton/cache", Path()),
        "VLLM_CACHE_ROOT": (caches / "vllm", Path()),
        "VLLM_CONFIG_ROOT": (settings / "vllm", Path()),
    }


def prepare_caches() -> dict[str, str]:
    """The variables that move each cache out of a read-only home.

    A cache that another user owns, as root does after `docker run`, is an error.
    """
    moved, foreign = {}, []
    for variable, (usual, inner) in _usual_folders().items():
        chosen = os.environ.get(variable, "").strip()
        if blocked := _first_unwritable(Path(chosen).expanduser() / inner if chosen else usual):
            if _is_anothers(blocked):
                foreign.append(blocked)
            elif chosen:
                raise InputError(f"{variable} needs {blocked}, which cannot be written to")
            else:
                moved[variable] = str(_spare_folder() / variable.lower())
    if foreign:
        raise _owned_by_another(foreign)
    if moved:
        progress.note(f"your home cannot be written to, so caches go to {_spare_folder()}")
    return moved


def require_weights_cache(folder: Path, models: set[str]) -> None:
    """Check the parts of Hugging Face's cache that a download of `models` writes to."""
    names = [f"models--{name.replace('/', '--')}" for name in sorted(models)]
    places = [each / name for name in names for each in (folder, folder / ".locks")]
    if blocked := list(filter(None, map(_first_unwritable, places))):
        if foreign := list(filter(_is_anothers, blocked)):
            raise _owned_by_another(foreign)
        raise InputError(
            f"the weights go to {blocked[0]}, which cannot be written to",
            fix="Set HF_HOME to a folder on a disk with room for them.",
        )


def _first_unwritable(folder: Path) -> Path | None:
    """The folder itself or one inside it; if it is absent, the one that it would be made in."""
    if not os.path.isdir(folder):  # noqa: PTH112 (an unreadable parent must not raise)
        inside: Iterator[Path] = filter(os.path.isdir, folder.absolute().parents)
        found = [next(inside)]
    else:
        found = list(itertools.islice(_from_the_top(folder), _MOST_FOLDERS))
    return next((each for each in found if not os.access(each, os.W_OK | os.X_OK)), None)


def _from_the_top(top: Path) -> Iterator[Path]:
    folders = [top]
    for folder in folders:
        yield folder
        if top != cache_root() and os.access(folder, os.R_OK | os.X_OK):
            inner = (each for each in os.scandir(folder) if each.is_dir(follow_symlinks=False))
            folders += map(Path, inner)


def _is_anothers(folder: Path) -> bool:
    """Whether changing its owner is the cure. It is not for a home, or on a read-only disk."""
    is_home = Path(os.environ.get("HOME") or "/").is_relative_to(folder)
    read_only = os.statvfs(folder).f_flag & os.ST_RDONLY
    return folder.stat().st_uid != os.getuid() and not (is_home or read_only)


def _owned_by_another(folders: list[Path]) -> InputError:
    names = list(dict.fromkeys(map(str, folders)))
    return InputError(
        f"another user owns {', '.join(names)}, as happens after a container has run as root",
        fix=f"Run `sudo chown -R {os.getuid()}:{os.getgid()} {shlex.join(names)}`.",
    )


def _spare_folder() -> Path:
    """It will hold code that vLLM runs, so it must be this user's alone."""
    folder = Path(tempfile.gettempdir(), f"archwright-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if (found := folder.lstat()).st_uid != os.getuid() or found.st_mode & 0o077:
        raise InputError(
            f"your home cannot be written to, and {folder} is not private",
            fix="Set HOME to a folder that you can write to.",
        )
    return folder
