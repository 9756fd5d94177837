"""Keeps a user's environment apart from the cache, and restores the files that it has lost."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from archwright.binary.record import read_record
from archwright.core import progress
from archwright.core.copying import copy_files
from archwright.core.findings import Finding
from archwright.core.text import counted, listed
from archwright.environment.create import make_runtime, write_hook
from archwright.environment.layout import Runtime
from archwright.environment.patched import PatchedFiles, read_patched
from archwright.store import cache, inventory

INVENTORY = "archwright-files.json"

_OWN = re.compile(r"archwright-runtime\.json|lib/[^/]+/site-packages/_archwright.*")
"""Our record and start-up hook, which differ between versions of archwright."""


def make_private(runtime: Runtime) -> None:
    """Replace a new environment's links to the cache with copies, and list its files."""
    _unshare(runtime.folder, inventory.names_in(runtime.folder))
    inventory.write(runtime.folder / INVENTORY, _without_ours(inventory.take(runtime.folder)))


def repair(runtime: Runtime, wheel: Path) -> list[Finding]:
    """Restore what is missing or ruined. Edits, and packages that the user replaced, stay.

    The environment also gets today's start-up hook.
    """
    folder = runtime.folder
    expected = _without_ours(inventory.read(folder / INVENTORY) or {})
    patched = read_patched(runtime)
    with progress.step(f"Checking the files in {folder}"):
        listed_before, expected = bool(expected), _as_patched(expected, patched)
        differing = inventory.differing(folder, expected)
    if listed_before and not differing:
        write_hook(runtime, runtime.record())
        return []
    with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as work:
        fresh = make_runtime(
            wheel, Path(work, "env"), final_folder=folder, arch=runtime.record().arch
        )
        if patched:
            patched.lay_over(fresh.folder)
        if not listed_before:  # An older version made it, out of links to the cache.
            expected = _without_ours(inventory.take(fresh.folder))
            differing = inventory.differing(folder, expected)
            ours = (name for name in inventory.names_in(fresh.folder) if _is_inside(folder / name))
            _unshare(folder, ours)
        replaced = dict(_replaced_packages(runtime, fresh))
        names = sorted(set(differing).difference(*replaced.values()))
        lost = {name for name in names if _is_lost(folder / name, fresh.folder / name)}
        for parent in {(folder / name).parent for name in lost}:
            parent.mkdir(parents=True, exist_ok=True)
        copy_files(fresh.folder, folder, lost)
    write_hook(runtime, runtime.record())
    expected |= {name: now for name in lost if (now := inventory.fingerprint(folder / name))}
    inventory.write(folder / INVENTORY, expected)
    return list(_findings(sorted(lost), [name for name in names if name not in lost], replaced))


def _without_ours(files: dict[str, str]) -> dict[str, str]:
    return {name: files[name] for name in files if not _OWN.fullmatch(name)}


def _as_patched(files: dict[str, str], patched: PatchedFiles | None) -> dict[str, str]:
    changed = patched.contents() if patched else {}
    kept = {name: files[name] for name in files if name not in changed}
    return kept | {
        name: inventory.fingerprint_of(content, executable=files.get(name, "").endswith(" x"))
        for name, content in changed.items()
        if content is not None
    }


def _findings(lost: list[str], edited: list[str], replaced: Iterable[str]) -> Iterator[Finding]:
    if lost:
        message = f"restored {counted(len(lost), 'missing or damaged file')}: {listed(lost, 3)}"
        yield Finding("restored-files", "info", message)
    if edited:
        message = f"kept {counted(len(edited), 'changed file')}: {listed(edited, 3)}"
        fix = "To get a file back as it was, delete it and run this command again."
        yield Finding("changed-files", "warning", message, fix)
    if replaced:
        message = f"kept packages that are not the locked versions: {listed(replaced)}"
        fix = "To get a locked one back, uninstall yours and run this command again."
        yield Finding("changed-packages", "warning", message, fix)


def _replaced_packages(runtime: Runtime, fresh: Runtime) -> Iterator[tuple[str, set[str]]]:
    """Each package that is installed at another version, with the files of the locked one."""
    inner = fresh.site.relative_to(fresh.folder)
    present = {path.parent.name for path in (runtime.folder / inner).glob("*.dist-info/METADATA")}
    by_name = {name.partition("-")[0].lower(): name for name in present}
    for record in sorted(fresh.site.glob("*.dist-info/RECORD")):
        locked = record.parent.name
        if locked not in present and (other := by_name.get(locked.partition("-")[0].lower())):
            files = {os.path.normpath(inner / name) for name in read_record(record.parent)}
            yield other.removesuffix(".dist-info").replace("-", " "), files


def _is_inside(path: Path) -> bool:
    """False where the user has linked a folder of their own in, such as a checkout."""
    return path.parent.resolve() == path.parent


def _is_lost(path: Path, original: Path) -> bool:
    """Missing, empty, zeroed, or a binary file cut short: no edit is lost by restoring it."""
    if not (_is_inside(path) and os.path.lexists(original)):
        return False
    if not os.path.lexists(path):
        return True
    if path.is_symlink() or not (path.is_file() and original.is_file()):
        return False
    zeroed = cut = True
    with path.open("rb") as ours, original.open("rb") as pristine:
        binary = b"\0" in pristine.peek(4096)
        while (zeroed or cut) and (block := ours.read(1 << 20)):
            zeroed = zeroed and not block.strip(b"\0")
            cut = cut and binary and block == pristine.read(len(block))
    return zeroed or cut


def _unshare(folder: Path, names: Iterable[str]) -> None:
    paths = ((name, f"{folder}/{name}") for name in names)
    shared = [name for name, path in paths if os.path.lexists(path) and os.lstat(path).st_nlink > 1]
    with progress.step("Copying the files out of the cache"):
        copy_files(folder, folder, shared)
