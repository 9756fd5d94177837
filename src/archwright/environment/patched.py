"""Changes files of an environment in place, and keeps a copy from which they can be restored."""

import base64
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from archwright.core.files import replace_files
from archwright.core.models import Model, read_model
from archwright.environment.layout import Record, Runtime
from archwright.store.pins import Sha256

FILE_NAME = "archwright-patched.json"


class PatchedFiles(Model):
    """How an environment differs from the wheel that it was made from."""

    format: int = 1
    wheel_sha256: Sha256
    files: dict[str, str | None]
    """Contents in base64, or None for a deleted file, by the path within the environment."""

    def contents(self) -> dict[str, bytes | None]:
        files = self.files.items()
        return {name: None if text is None else base64.b64decode(text) for name, text in files}

    def lay_over(self, folder: Path) -> None:
        _replace({folder / name: content for name, content in self.contents().items()})


def read_patched(runtime: Runtime) -> PatchedFiles | None:
    path = runtime.folder / FILE_NAME
    return read_model(PatchedFiles, path) if path.is_file() else None


def change_files(runtime: Runtime, contents: Mapping[Path, bytes | None], record: Record) -> None:
    """Write `contents` and the new `record`: all of it or, after an error, nothing."""
    old = read_patched(runtime) or PatchedFiles(wheel_sha256=runtime.record().sha256, files={})
    folder = runtime.folder
    files = {
        str(path.relative_to(folder)): None if new is None else base64.b64encode(new).decode()
        for path, new in contents.items()
    }
    patched = old.model_copy(update={"files": old.files | files})
    own = {
        folder / FILE_NAME: patched.model_dump_json().encode(),
        runtime.record_path: record.model_dump_json(indent=2).encode() + b"\n",
    }
    _replace(own | dict(contents))


def _replace(contents: Mapping[Path, bytes | None]) -> None:
    replace_files(contents)
    for path in (path for path, new in contents.items() if new is None):
        with suppress(OSError):
            for folder in path.parents:
                folder.rmdir()
