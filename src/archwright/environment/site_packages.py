"""Installs wheels into a virtual environment whose Python need not run here, or be here yet.

uv unpacks them for the Python that runs archwright. What it writes about that Python, the time
and the cache is then replaced, so that the bytes depend only on the wheels and the final path.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from archwright.binary.record import RecordEntry, entry_for, read_record, record_bytes
from archwright.binary.wheel import Wheel
from archwright.core.files import remove
from archwright.store.index import Platform
from archwright.toolchain.wheels import install_wheels

_SHEBANG = re.compile(rb"#!(/bin/sh\n'''exec' .*\n' '''|.*(python|pypy).*)\n")
_OF_THIS_MACHINE = re.compile(
    r".*\.dist-info/(direct_url|uv_cache)\.json|bin/(pip3\.\d+|easy_install-3\.\d+)"
)


def site_of(folder: Path, python: str) -> Path:
    return folder / "lib" / f"python{python}" / "site-packages"


def place_wheels(files: Sequence[Path], folder: Path, final: Path, platform: Platform) -> None:
    """Install `files` under `folder`, with scripts that start the Python of `final`."""
    site = site_of(folder, platform.python)
    site.mkdir(parents=True, exist_ok=True)
    if not files:
        return
    install_wheels(files, site, platform)
    remove(site / ".lock")
    owners: dict[str, str] = {}
    for file in sorted(files, key=lambda path: path.name.lower()):
        with Wheel(file) as wheel:
            rows = read_record(site / wheel.dist_info)
            for name, entry in rows.items():
                digest = str(entry.hash_)
                # Of two wheels with one path, uv keeps whichever it happened to link last.
                if owners.setdefault(name, digest) != digest and name in wheel.members:
                    remove(site / name)
                    wheel.extract(name, site / name)
                    owners[name] = digest
            _settle(wheel, rows, folder, final, site)


def _settle(
    wheel: Wheel, rows: dict[str, RecordEntry], folder: Path, final: Path, site: Path
) -> None:
    """Move a wheel's scripts and data out of `site`, and write its RECORD anew."""
    data = wheel.dist_info.removesuffix(".dist-info") + ".data/data/"
    outside = {name.removeprefix(data) for name in wheel.members if name.startswith(data)}
    kept = []
    for name, entry in rows.items():
        if _OF_THIS_MACHINE.fullmatch(name):
            remove(site / name)
        elif name in outside or (name.startswith("bin/") and name not in wheel.members):
            if (site / name).exists():
                _move(site / name, folder / name, final / "bin" / "python")
                _prune((site / name).parent, site)
            moved = os.path.relpath(folder / name, site)
            kept.append(entry_for(moved, (folder / name).read_bytes()))
        else:
            kept.append(entry)
    _prune(site / "bin", site)
    record = site / wheel.dist_info / "RECORD"
    record.unlink()
    record.write_bytes(record_bytes(sorted(kept, key=RecordEntry.to_row)))


def _move(source: Path, destination: Path, python: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    content = source.read_bytes()
    if destination.parent.name == "bin" and (shebang := _SHEBANG.match(content)):
        remove(destination)
        destination.write_bytes(b"#!%s\n%s" % (bytes(python), content[shebang.end() :]))
        destination.chmod(0o755)
        source.unlink()
    else:
        source.replace(destination)


def _prune(folder: Path, site: Path) -> None:
    while folder != site and folder.is_dir() and not any(folder.iterdir()):
        folder.rmdir()
        folder = folder.parent
