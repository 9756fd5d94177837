"""Turns a tree into compressed layers. Each content is compressed once, and then cached."""

import hashlib
import io
import tarfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import zstandard

from archwright.core.files import digest_of, sha256_file
from archwright.core.machine import usable_cores
from archwright.core.models import Model, read_model
from archwright.publish.image import oci
from archwright.publish.image.tree import File, Folder, Link, Tree, in_order
from archwright.store import cache

EPOCH = 315_532_800
"""The time of every file: 1980, the earliest that Python's zipfile accepts."""
CREATED = "1980-01-01T00:00:00Z"
COMPRESSOR = "zstd " + ".".join(map(str, zstandard.ZSTD_VERSION))
MAX_LAYER_BYTES = 2_000_000_000
"""Some registries allow ten minutes for a layer, and a failed upload starts again."""

_LEVEL = 3
_HEADER_BYTES = 2048
"""What tar adds to a file, even one with a long name."""
_SHARED_FROM = 64 << 10
"""Equal files of at least this size are stored once, as hard links."""


@dataclass(frozen=True)
class Layer:
    name: str
    blob: oci.Blob
    diff_id: str
    unpacked: int
    """The size of its tar file."""


class _Record(Model):
    format: int = 2
    """Layers of format 1 were cached without an inventory, and are not used."""
    digest: str
    size: int
    diff_id: str
    unpacked: int


class _Hashing:
    """Passes bytes on to `sink`, and takes their digest and size."""

    def __init__(self, sink: IO[bytes]) -> None:
        self._sink = sink
        self._hash = hashlib.sha256()
        self._size = 0

    def write(self, data: bytes) -> int:
        self._hash.update(data)
        self._size += len(data)
        self._sink.write(data)
        return len(data)

    def tell(self) -> int:
        return self._size

    @property
    def digest(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"


def make_layer(name: str, tree: Tree) -> Layer:
    tree = in_order(tree)
    return _layer(name, tree, _identities(tree))


def make_layers(name: str, tree: Tree) -> list[Layer]:
    """Make as many layers as the size limit needs: `name`, then `name-2` and so on."""
    tree = in_order(tree)
    contents = _identities(tree)
    return [
        _layer(f"{name}-{number}" if number > 1 else name, part, contents)
        for number, part in enumerate(_split(tree, contents), 1)
    ]


def _split(tree: Tree, contents: dict[str, str]) -> list[Tree]:
    """Cut by unpacked size, which is known beforehand. Equal files stay together, as links."""
    limit = 0.99 * MAX_LAYER_BYTES  # zstd makes data that does not compress a little larger.
    parts: list[Tree] = [{}]
    holders: dict[str, Tree] = {}
    filled = 0
    for name, entry in tree.items():
        size = _size(entry.content) if isinstance(entry, File) else 0
        if size >= _SHARED_FROM and contents[name] in holders:
            holders[contents[name]][name] = entry
            continue
        if filled and filled + size + _HEADER_BYTES > limit:
            parts.append({})
            filled = 0
        filled += size + _HEADER_BYTES
        holders[contents[name]] = parts[-1]
        parts[-1][name] = entry
    # Each part repeats its parent folders, with their own modes.
    return [{name: tree[name] for name in in_order(part)} for part in parts]


def _layer(name: str, tree: Tree, contents: dict[str, str]) -> Layer:
    held = {path: contents[path] for path in tree}
    key = digest_of([_Record.model_fields["format"].default, COMPRESSOR, _LEVEL, EPOCH, held])
    folder = cache.ensure("layers", key, lambda folder: _write(folder, tree, contents))
    record = read_model(_Record, folder / "layer.json")
    blob = oci.Blob(f"{oci.LAYER}+zstd", record.digest, record.size, folder / "layer.tar.zst")
    return Layer(name, blob, record.diff_id, record.unpacked)


def _identities(tree: Tree) -> dict[str, str]:
    with ThreadPoolExecutor(min(usable_cores(), 4)) as pool:
        return dict(zip(tree, pool.map(_identity, tree.values()), strict=True))


def _identity(entry: Folder | File | Link) -> str:
    if not isinstance(entry, File):
        return repr(entry)
    if isinstance(entry.content, bytes):
        return f"{entry.executable} {hashlib.sha256(entry.content).hexdigest()}"
    return f"{entry.executable} {sha256_file(entry.content)}"


def _write(folder: Path, tree: Tree, contents: dict[str, str]) -> None:
    # With one or more workers, zstd's output does not depend on how many there are.
    compressor = zstandard.ZstdCompressor(level=_LEVEL, threads=usable_cores())
    path = folder / "layer.tar.zst"
    with path.open("wb") as file, compressor.stream_writer(file) as compressing:
        plain = _Hashing(compressing)
        with tarfile.TarFile(fileobj=plain, mode="w", copybufsize=1 << 20) as archive:  # type: ignore[arg-type]
            first: dict[str, str] = {}
            for name, entry in tree.items():
                _add(archive, name, entry, first.setdefault(contents[name], name))
    record = _Record(
        digest=f"sha256:{sha256_file(path)}",
        size=path.stat().st_size,
        diff_id=plain.digest,
        unpacked=plain.tell(),
    )
    (folder / "layer.json").write_text(record.model_dump_json())


def _add(archive: tarfile.TarFile, name: str, entry: Folder | File | Link, first: str) -> None:
    """`first` is the first path with the same content."""
    info = member(name)
    if isinstance(entry, Folder):
        info.type, info.mode = tarfile.DIRTYPE, entry.mode
    elif isinstance(entry, Link):
        info.type, info.mode, info.linkname = tarfile.SYMTYPE, 0o777, entry.target
    else:
        info.mode = 0o755 if entry.executable else 0o644
        if first == name or _size(entry.content) < _SHARED_FROM:
            add_file(archive, info, entry.content)
            return
        info.type, info.linkname = tarfile.LNKTYPE, first
    archive.addfile(info)


def member(name: str) -> tarfile.TarInfo:
    """A header with root as the owner and our fixed time."""
    info = tarfile.TarInfo(name)
    info.mtime = EPOCH
    return info


def add_file(archive: tarfile.TarFile, info: tarfile.TarInfo, content: Path | bytes) -> None:
    info.size = _size(content)
    with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as data:
        archive.addfile(info, data)


def _size(content: Path | bytes) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size
