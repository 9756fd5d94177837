"""The archive that `warm` makes: kernels and caches that fit one lock and one architecture."""

import io
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

import zstandard

from archwright.core.errors import InputError
from archwright.core.files import (
    MAX_TEXT_BYTES,
    digest_of,
    remove,
    require_replaceable,
    sha256_file,
    staged,
)
from archwright.core.machine import Cpu
from archwright.core.models import Model, parse_json, validate
from archwright.environment.layout import COMPILED_AHEAD, Runtime, locked
from archwright.environment.site_packages import site_of
from archwright.store import cache
from archwright.store.pins import Sha256
from archwright.wheels.official import WheelInfo

INDEX = "warm.json"
KERNELS = "flashinfer"
CACHES = ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR")
"""Each cache lies under `caches/`, in a folder named for the variable that places it."""
MAX_BYTES = 16 << 30

_FOLDERS = (f"{KERNELS}/", *(f"caches/{name}/" for name in CACHES))


class WarmIndex(Model):
    """The archive's first member."""

    format: int = 1
    runtime: Sha256
    """The digest of the lock's run-time set."""
    arch: str
    cpu: Cpu
    models: tuple[str, ...]
    gpu: str | None = None
    """The GPU that filled the caches; None if no GPU was used."""
    files: dict[str, Sha256]


def runtime_digest(manifest: WheelInfo) -> str:
    pins = locked(manifest)[1].runtime
    return digest_of(sorted(pin.sha256 for pin in (*pins.conda, *pins.wheels)))


def archive_name(manifest: WheelInfo) -> str:
    return f"{locked(manifest)[0].name}-{runtime_digest(manifest)[:12]}.warm.tar.zst"


def kernel_name(library: Path) -> str:
    """Where a FlashInfer module lies in an archive."""
    return f"{KERNELS}/{library.stem}/{library.name}"


def write_warm(
    path: Path,
    manifest: WheelInfo,
    files: Mapping[str, Path],
    models: tuple[str, ...],
    gpu: str | None,
) -> None:
    require_archive_place(path)
    index = WarmIndex(
        runtime=runtime_digest(manifest),
        arch=manifest.arch,
        cpu=manifest.cpu,
        models=models,
        gpu=gpu,
        files={name: sha256_file(files[name]) for name in sorted(files)},
    )
    with (
        staged(path) as partial,
        zstandard.open(partial, "wb", zstandard.ZstdCompressor(level=12)) as stream,
        tarfile.open(fileobj=stream, mode="w|") as archive,
    ):
        text = index.model_dump_json(indent=1).encode()
        entry = tarfile.TarInfo(INDEX)
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
        for name in index.files:
            entry = tarfile.TarInfo(name)
            entry.size = files[name].stat().st_size
            with files[name].open("rb") as content:
                archive.addfile(entry, content)


def require_archive_place(path: Path) -> None:
    """Only an earlier archive may be written over."""

    def is_archive(path: Path) -> bool:
        with suppress(InputError), _opened(path) as archive:
            return getattr(archive.next(), "name", None) == INDEX
        return False

    require_replaceable(path, "a warm archive", is_archive)


def read_warm_index(path: Path) -> WarmIndex:
    """The archive's index, once every file has been checked against it."""
    with (
        tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as folder,
        _opened(path) as archive,
    ):
        index = _read_index(path, archive)
        _extract(path, archive, index, Path(folder))
    return index


def check_warm(path: Path, manifest: WheelInfo) -> WarmIndex:
    """The archive's index, if the archive was made for this wheel's lock and GPU."""
    with _opened(path) as archive:
        return _fitting_index(path, archive, manifest)


def extract_warm(path: Path, folder: Path, manifest: WheelInfo) -> WarmIndex:
    """Unpack an archive that fits the wheel into `folder`, checking each file."""
    with _opened(path) as archive:
        index = _fitting_index(path, archive, manifest)
        _extract(path, archive, index, folder)
    return index


def unpack_warm(path: Path, runtime: Runtime, manifest: WheelInfo) -> WarmIndex:
    """Add an archive to an environment, which is changed only once all of it has been checked."""
    with tempfile.TemporaryDirectory(dir=runtime.folder) as temporary:
        folder = Path(temporary)
        index = extract_warm(path, folder, manifest)
        ahead = site_of(runtime.folder, locked(manifest)[0].python) / COMPILED_AHEAD
        for name in index.files:
            inner = PurePosixPath(name)
            is_kernel = inner.parts[0] == KERNELS
            target = ahead / inner.relative_to(KERNELS) if is_kernel else runtime.warm / name
            target.parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(target)
    runtime.warm.mkdir(exist_ok=True)
    for name, text in {INDEX: index.model_dump_json(), "key": digest_of(index.files)[:16]}.items():
        remove(runtime.warm / name)
        (runtime.warm / name).write_text(text + "\n")
    return index


def _damaged(path: Path, why: str) -> InputError:
    return InputError(
        f"{path} is not a sound warm archive: {why}", fix="Make it again with `archwright warm`."
    )


@contextmanager
def _opened(path: Path) -> Iterator[tarfile.TarFile]:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        with zstandard.open(path) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            yield archive
    except (tarfile.TarError, zstandard.ZstdError) as error:
        raise _damaged(path, str(error)) from None


def _read_index(path: Path, archive: tarfile.TarFile) -> WarmIndex:
    first = archive.next()
    if not (first and first.name == INDEX and first.isfile() and first.size <= MAX_TEXT_BYTES):
        raise _damaged(path, f"it does not begin with {INDEX}")
    content = archive.extractfile(first)
    return validate(WarmIndex, parse_json(content.read() if content else b"", path), path)


def _fitting_index(path: Path, archive: tarfile.TarFile, manifest: WheelInfo) -> WarmIndex:
    index = _read_index(path, archive)
    fix = "Make one for this wheel with `archwright warm`."
    if (index.arch, index.cpu) != (manifest.arch, manifest.cpu):
        raise InputError(
            f"{path} is for {index.arch} on {index.cpu}, but the wheel is for "
            f"{manifest.arch} on {manifest.cpu}",
            fix=fix,
        )
    if index.runtime != runtime_digest(manifest):
        raise InputError(f"{path} was made from another lock than the wheel's", fix=fix)
    return index


def _extract(path: Path, archive: tarfile.TarFile, index: WarmIndex, folder: Path) -> None:
    missing, room = dict(index.files), MAX_BYTES
    while entry := archive.next():
        name = entry.name
        plain = name.startswith(_FOLDERS) and not {"", ".", ".."} & set(name.split("/"))
        content = archive.extractfile(entry) if entry.isfile() else None
        if not (plain and content and name in missing):
            raise _damaged(path, f"{name!r} does not belong in it")
        if (room := room - entry.size) < 0:
            raise _damaged(path, f"it unpacks to more than the limit of {MAX_BYTES >> 30} GB")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as sink:
            shutil.copyfileobj(content, sink)
        if sha256_file(folder / name) != missing.pop(name):
            raise _damaged(path, f"{name} does not match its hash")
    if missing:
        raise _damaged(path, f"it lacks {next(iter(missing))}")
