"""Remembers the user's environments and warm archives, so that any folder can find them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import BaseModel, Field

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import write_atomically
from archwright.core.models import read_model


class Remembered(BaseModel):
    last_used: datetime = Field(default_factory=lambda: datetime.now(timezone.utc))
    passed_over: bool = False
    """Another one has replaced it, so it is not preferred even where it is ./vllm-env."""


class Registry(BaseModel):
    format: int = 1
    default: Path | None = None
    environments: dict[Path, Remembered] = Field(default_factory=dict)
    archives: list[Path] = Field(default_factory=list)

    @property
    def by_preference(self) -> list[Path]:
        """The default, and then the most recently used first."""

        def rank(folder: Path) -> tuple[bool, datetime]:
            return folder == self.default, self.environments[folder].last_used

        return sorted(self.environments, key=rank, reverse=True)

    def add(self, folder: Path) -> None:
        """Note that the environment was used now. The first one becomes the default."""
        self.environments.setdefault(folder, Remembered()).last_used = datetime.now(timezone.utc)
        if not (self.default and self.default.exists()):
            self.default = folder

    def make_default(self, folder: Path, replaces: Collection[Path]) -> None:
        for each in (*replaces, folder):
            self.environments.setdefault(each, Remembered()).passed_over = each != folder
        self.default = folder


def registry_path() -> Path:
    return platformdirs.user_data_path("archwright") / "environments.json"


def read_registry() -> Registry:
    try:
        return read_model(Registry, registry_path()) if registry_path().is_file() else Registry()
    except InputError as error:
        error.fix = error.fix or "Delete that file, and name each environment once with --venv."
        raise


@contextmanager
def editing() -> Iterator[Registry]:
    path = registry_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        yield (registry := read_registry())
        write_atomically(path, registry.model_dump_json(indent=1) + "\n")


def remember(folder: Path, *, replaces: Collection[Path] | None = None) -> None:
    """Given `replaces`, it becomes the default in their place.

    Where the list cannot be written, as in a read-only home, the work goes on without it.
    """
    try:
        with editing() as registry:
            registry.add(folder)
            if replaces is not None:
                registry.make_default(folder, replaces)
    except (OSError, InputError) as error:
        progress.note(f"{folder} will not be found from other folders: {error}")


def remember_archive(archive: Path) -> None:
    try:
        with editing() as registry:
            others = (path for path in registry.archives if path.is_file())
            registry.archives = list(dict.fromkeys([archive.resolve(), *others]))
    except (OSError, InputError) as error:
        progress.note(f"{archive} will not be found from other folders: {error}")
