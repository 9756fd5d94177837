"""A checkpoint without its weights: the headers of its files, and the values of its tiny tensors.

An outline is read once for each commit or state of a folder, and is kept as one zip file.
"""

import json
import re
import sys
import zipfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.files import digest_of, sha256_file, staged
from archwright.core.text import listed
from archwright.engine.model_files import MAX_BYTES, ModelFiles
from archwright.engine.tensor_headers import (
    DamagedFileError,
    StoredTensor,
    header_length,
    parse_header,
    plan_reads,
)
from archwright.engine.weights import weight_files
from archwright.store import cache

MAX_FILES = 1000
MAX_HEADERS_BYTES = 128 << 20
"""For all files together: about a million tensors."""
MAX_REQUESTS = 256
"""For tiny tensors, beside one for each file."""
_SPARE_SHARE, _SPARE_BYTES = 0.002, 8 << 20
"""How much of the weights may be fetched along, to save requests."""
_CONTENTS, _VALUES = "contents.json", "values.json"
_LFS_POINTER = b"version "
_Reader = Callable[[str, int, int], bytes]
_unread: dict[Path, "Outline"] = {}
"""A server that has not answered is not waited for again."""


@dataclass(frozen=True)
class Outline:
    """Has exactly one of its three fields."""

    path: Path | None = None
    fault: str | None = None
    """Why no loader could read the checkpoint."""
    unread: str | None = None
    """Why nothing is known of it."""

    @property
    def digest(self) -> str | None:
        return sha256_file(self.path) if self.path else self.fault or self.unread

    @property
    def tensor_names(self) -> list[str]:
        files = self._json(_CONTENTS)["sizes"] if self.path else ()
        return [name for file in files for name in self._json(file) if name != "__metadata__"]

    @property
    def values_read(self) -> tuple[int, int]:
        """Of how many tiny tensors the values were read, and how many there are."""
        read, present = self._json(_CONTENTS)["values"] if self.path else (0, 0)
        return read, present

    def lay_out(self, folder: Path, values: Path) -> None:
        """Write each weight file at its full size, as its header and a hole."""
        assert self.path
        sizes = self._json(_CONTENTS)["sizes"]
        with zipfile.ZipFile(self.path) as kept:
            values.write_bytes(kept.read(_VALUES))
            for name in set(kept.namelist()) - {_CONTENTS, _VALUES}:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file:
                    content = kept.read(name)
                    file.write(len(content).to_bytes(8, "little") * (name in sizes) + content)
                    file.truncate(sizes.get(name))

    def _json(self, name: str) -> Any:
        assert self.path
        with zipfile.ZipFile(self.path) as kept:
            return json.loads(kept.read(name))


def outline_of(model: ModelFiles) -> Outline:
    if not any(name.endswith(".safetensors") for name in model.sizes):
        return Outline(unread="it has no safetensors files")
    path = _kept_at(model)
    if zipfile.is_zipfile(path):
        return Outline(path)
    if path not in _unread:
        try:
            with progress.working_on(f"Reading the tensors' headers of {model.name}"):
                _write(path, _read(model))
            return Outline(path)
        except DamagedFileError as error:
            return Outline(fault=error.message)
        except ArchwrightError as error:
            progress.note(f"the tensors of {model.name} are not checked: {error.message}")
            _unread[path] = Outline(unread=error.message)
    return _unread[path]


def _kept_at(model: ModelFiles) -> Path:
    if model.repository and model.listing:
        return model.repository.folder(model.listing).with_suffix(".outline.zip")
    states = {name: (model.folder / name).stat() for name in model.sizes if ".safetensors" in name}
    key = {n: [s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns] for n, s in states.items()}
    return cache.unchecked("models", digest_of(key)[:16]) / "outline.zip"


def _files_of(model: ModelFiles) -> list[str]:
    """Those at the top and those in the index. vLLM chooses among them as it would."""
    loaded = [name for name in weight_files(model) if name.endswith(".safetensors")]
    if odd := [name for name in loaded if not re.fullmatch(r"([^/.][^/]*/)?[^/]+", name)]:
        raise InputError(f"its index names {odd[0]!r}, which is not in it or one folder down")
    if missing := [name for name in loaded if name not in model.sizes]:
        partly_cached = model.repository and not model.listing
        kind = InputError if partly_cached else DamagedFileError
        raise kind(f"its index lists {listed(missing, 3)}, which it does not have")
    if not loaded:
        raise InputError("vLLM would load none of its safetensors files")
    files = {*loaded, *(name for name in model.sizes if re.fullmatch(r"[^/]+\.safetensors", name))}
    if len(files) > MAX_FILES:
        raise InputError(f"it has more than the limit of {MAX_FILES:,} files")
    return sorted(files)


def _reader_of(model: ModelFiles) -> _Reader:
    def read(file: str, start: int, end: int) -> bytes:
        path: Path | None = model.folder / file
        if (repository := model.repository) and (listing := model.listing):
            path = repository.cached_by_user(file, listing.commit)
            if not path:
                return repository.read(listing, file, start, end)
        assert path
        try:
            with path.open("rb") as stream:
                stream.seek(start)
                return stream.read(end - start)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None

    return read


def _read(model: ModelFiles) -> dict[str, bytes]:
    files, read = _files_of(model), _reader_of(model)

    def length_of(file: str) -> int:
        if (first := read(file, 0, 8)) == _LFS_POINTER:
            raise InputError(f"{file} is a pointer of Git LFS")
        return header_length(file, first, model.sizes[file])

    with ThreadPoolExecutor(8) as pool:
        lengths = list(pool.map(length_of, files))
        if sum(lengths) > MAX_HEADERS_BYTES:
            raise InputError(f"its headers pass the limit of {MAX_HEADERS_BYTES >> 20} MiB")
        headers = pool.map(lambda file, length: read(file, 8, 8 + length), files, lengths)
        members, sizes = dict(zip(files, headers, strict=True)), {}
        tiny: list[StoredTensor] = []
        for file, header in members.items():
            tensors = parse_header(file, header, model.sizes[file])
            sizes[file] = tensors[-1].end if tensors else 8 + len(header)
            tiny += (tensor for tensor in tensors if tensor.decides)
        spare = min(int(sum(sizes.values()) * _SPARE_SHARE), _SPARE_BYTES)
        ranges = plan_reads(
            tiny, MAX_REQUESTS + len(files) if model.listing else sys.maxsize, spare
        )
        values: dict[str, dict[str, str]] = {file: {} for file in files}
        for span, data in zip(ranges, pool.map(lambda span: read(*span[:3]), ranges), strict=True):
            for file, start, end, name, _ in span.tensors:
                values[file][name] = data[start - span.start : end - span.start].hex()
    for name in sorted(model.sizes):
        if re.fullmatch(r"[^/]+\.safetensors\.index\.json", name):
            members[name] = model.whole_file(name, MAX_BYTES).read_bytes()
    contents = {"sizes": sizes, "values": [sum(map(len, values.values())), len(tiny)]}
    return members | {
        _CONTENTS: json.dumps(contents).encode(),
        _VALUES: json.dumps(values).encode(),
    }


def _write(path: Path, members: Mapping[str, bytes]) -> None:
    """The members carry no date, so one checkpoint has one digest wherever it was read."""
    with staged(path) as partial, zipfile.ZipFile(partial, "w") as kept:
        for name, content in members.items():
            kept.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
