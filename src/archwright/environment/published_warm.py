"""Warm archives in a wheel index: one for each architecture, CPU and locked run-time set."""

import io
import shutil
from pathlib import Path
from urllib.parse import urljoin

from archwright.core.files import sha256_file, staged, write_atomically
from archwright.core.models import parse_json, validate
from archwright.environment.warm_archive import read_warm_index, runtime_digest
from archwright.gpu.arch import parse_arch
from archwright.store import downloads, mirrors, network
from archwright.store.pins import Pin
from archwright.wheels.choose import simple_address
from archwright.wheels.official import WheelInfo

_MAX_PIN_BYTES = 1 << 16


def _pin_name(cpu: str, runtime: str) -> str:
    return f"{cpu}-{runtime[:16]}.json"


def publish_warm(archive: Path, index_folder: Path) -> Path:
    """Copy the archive in, and then point installers at it. Earlier archives stay."""
    index, digest = read_warm_index(archive), sha256_file(archive)
    folder = index_folder / parse_arch(index.arch).label / "warm"
    copy = folder / f"{digest[:16]}.warm.tar.zst"
    with staged(copy) as partial:
        shutil.copyfile(archive, partial)
    pin = Pin(name="warm", version="1", file=copy.name, sha256=digest, size=copy.stat().st_size)
    text = pin.model_dump_json(indent=1, exclude_none=True) + "\n"
    write_atomically(folder / _pin_name(index.cpu, index.runtime), text)
    return copy


def fetch_warm(index: str, wheel: WheelInfo) -> Path | None:
    """The index's archive for this wheel, if it has one."""
    simple = simple_address(mirrors.checked_address(index, "--index"), parse_arch(wheel.arch).label)
    address = urljoin(simple, f"warm/{_pin_name(wheel.cpu, runtime_digest(wheel))}")
    body, what = io.BytesIO(), "the index's entry for its warm archive"
    try:
        network.download(address, body, what, limit=_MAX_PIN_BYTES)
    except network.RefusedError as error:
        # An object store that may not be listed answers 403 for a file that it lacks.
        if error.status in (403, 404):
            return None
        raise
    pin = validate(Pin, parse_json(body.getvalue(), what), what)
    return downloads.fetch(pin, urljoin(address, pin.file))
