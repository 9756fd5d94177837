"""Assembles PTX into modules of machine code, each once: results are cached by content."""

import glob
import hashlib
import io
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from archwright import sharing
from archwright.binary.fatbin import read_modules, read_payload
from archwright.core import process
from archwright.core.errors import CommandError
from archwright.core.files import digest_of, write_atomically
from archwright.core.machine import host_cpu
from archwright.core.scheduler import Cost, Scheduler
from archwright.gpu.arch import Arch
from archwright.retarget.assembler import Assembler
from archwright.store import cache
from archwright.store.kept_ptx import has_ptx, keep_ptx

AREA = "retarget"
_FORMAT = 1
"""Part of every key. Raise it when the commands below or the layout of an entry change."""
_CHECKSUM_BYTES = 32


@dataclass(frozen=True)
class Ptx:
    name: str
    """Shown in progress and errors."""
    read: Callable[[], bytes]
    """Gives the text, from any thread. A library's PTX is too large to hold all at once."""
    options: tuple[str, ...] = ()
    """For ptxas."""


@dataclass(frozen=True)
class Assembled:
    modules: list[bytes]
    """One container for each PTX, in order."""
    cached: int
    """How many of them needed no work."""


def estimate(ptx_bytes: int) -> Cost:
    """Fitted to FlashAttention 2's modules, with twice their memory."""
    return Cost(seconds=0.1 + ptx_bytes / 270_000, memory=(300 << 20) + 60 * ptx_bytes)


def assemble(
    sources: Sequence[Ptx], arch: Arch, assembler: Assembler, scheduler: Scheduler
) -> Assembled:
    """Machine code for `arch` from each source. What finishes is kept, whatever else fails."""
    entries: list[Path] = []
    made: dict[Path, bytes] = {}
    missing: dict[Path, tuple[Ptx, Cost]] = {}
    others = sharing.active()
    for source in sources:
        text = source.read()
        entries.append(entry := _entry(text, source.options, arch, assembler))
        if module := _load(entry):
            made[entry] = module
            if others:
                others.offer(entry.name, module)
        else:
            missing[entry] = (source, estimate(len(text)))
    cached = sum(entry in made for entry in entries)

    def make(entry: Path) -> bytes:
        source, cost = missing[entry]
        with cache.exclusive(entry):
            if module := _load(entry):
                scheduler.skip(source.name)
                return module
            run = partial(_run, source, cost, arch, assembler, scheduler, entry)
            job = _job(source, cost, arch, assembler, entry)
            module = others.obtain(job, run) if others else run()
            write_atomically(entry, hashlib.sha256(module).digest() + module)
            return module

    scheduler.expect({source.name: cost for source, cost in missing.values()})
    order = sorted(missing, key=lambda entry: -missing[entry][1].seconds)
    # Each waiting thread holds a lock and a file of PTX, so there are not many more than jobs.
    threads = 2 * (scheduler.jobs + (others.worker_slots if others else 0)) + 2
    made.update(zip(order, scheduler.map(make, order, threads), strict=True))
    for source, entry in zip(sources, entries, strict=True):
        _keep_text(source, made[entry])
    return Assembled([made[entry] for entry in entries], cached)


def _keep_text(source: Ptx, module: bytes) -> None:
    stream = io.BytesIO(module)
    machine_code = read_payload(stream, read_modules(stream)[0].images[0])
    if not has_ptx(machine_code):
        keep_ptx(machine_code, source.read())


def _entry(text: bytes, options: Sequence[str], arch: Arch, assembler: Assembler) -> Path:
    key = {
        "format": _FORMAT,
        "ptx": hashlib.sha256(text).hexdigest(),
        "options": list(options),
        "arch": arch.sm,
        "assembler": assembler.version,
        # NVIDIA does not promise that its builds for two CPUs write the same bytes.
        "host": host_cpu(),
    }
    return cache.area(AREA) / digest_of(key)


def _load(entry: Path) -> bytes | None:
    """An entry is a checksum and then the module. A damaged one counts as missing."""
    try:
        stored = entry.read_bytes()
        cache.mark_used(entry)
    except FileNotFoundError:
        return None
    module = stored[_CHECKSUM_BYTES:]
    return module if hashlib.sha256(module).digest() == stored[:_CHECKSUM_BYTES] else None


def _arguments(source: Ptx, arch: Arch) -> tuple[list[str], list[str]]:
    """For ptxas, and then for fatbinary."""
    image = f"--image3=kind=elf,sm={arch.sm.removeprefix('sm_')},file=module.cubin"
    return (
        [f"-arch={arch.sm}", "-m64", *source.options, "module.ptx", "-o", "module.cubin"],
        ["-64", "--compress-all", "--compress-mode=size", "--create=module.fatbin", image],
    )


def _job(source: Ptx, cost: Cost, arch: Arch, assembler: Assembler, entry: Path) -> sharing.Job:
    programs = [str(path.resolve())[1:] for path in (assembler.ptxas, assembler.fatbinary)]
    steps = zip(programs, _arguments(source, arch), strict=True)
    return sharing.Job(
        name=source.name,
        key=entry.name,
        cost=cost,
        tools=sharing.Tools(assembler.version, Path("/"), tuple(map(glob.escape, programs))),
        commands=tuple((f"../toolchain/{program}", *words) for program, words in steps),
        output="module.fatbin",
        files=lambda: {"module.ptx": source.read()},
    )


def _run(
    source: Ptx, cost: Cost, arch: Arch, assembler: Assembler, scheduler: Scheduler, entry: Path
) -> bytes:
    # The programs see only fixed, relative names, so no path can reach what they write.
    with tempfile.TemporaryDirectory(".partial", f".{entry.name}.", entry.parent) as name:
        folder = Path(name)
        (folder / "module.ptx").write_bytes(source.read())
        ptxas, packing = _arguments(source, arch)
        result = scheduler.run(source.name, [assembler.ptxas, *ptxas], cost, cwd=folder)
        if result.returncode != 0:
            said = "\n".join(result.output.splitlines()[:10]) or f"status {result.returncode}"
            raise CommandError(
                f"ptxas {assembler.version} cannot assemble {source.name} for {arch}:\n{said}",
                returncode=result.returncode,
                output=result.output,
            )
        process.run([assembler.fatbinary, *packing], cwd=folder)
        return (folder / "module.fatbin").read_bytes()
