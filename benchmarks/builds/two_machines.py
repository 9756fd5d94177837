"""Compiles a few engine files between two network namespaces, and cuts the link midway.

`machines.two_machines` starts this in an empty namespace. It prints its figures as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from archwright import sharing
from archwright.builder.compiling import UnitCompiler
from archwright.cli.output import show_event
from archwright.core import process, progress
from archwright.core.files import sha256_file
from archwright.core.scheduler import Scheduler
from archwright.plan.configure import Workspace, configure, workspace
from archwright.sharing.settings import TOKEN
from archwright.store import cache
from builds.measuring import Figure, engine
from support.sharing import cluster, redis, wait_until

FILES = (
    "csrc/gdn/fused_gdn_decode_16bit_kernel.cu",
    "csrc/quantization/marlin/gptq_marlin_repack.cu",
    "csrc/sampler.cu",
)
HERE, THERE = "192.0.2.1", "192.0.2.2"


@contextmanager
def configured(label: str) -> Iterator[Workspace]:
    build = engine()
    with workspace(build.recipe, build.lock, build.patches, build.release_folder, label) as space:
        yield configure(space, build.defines)


def digests(space: Workspace, scheduler: Scheduler) -> list[str]:
    """Of the objects once stripped, as in a wheel: until then they name nvcc's temporary files."""
    units = [unit for unit in space.units if unit.name in FILES]
    objects = UnitCompiler(space, scheduler).compile_all(units)
    process.run([space.toolchain.tool("strip"), "--strip-unneeded", *objects])
    return list(map(sha256_file, objects))


@contextmanager
def other_machine() -> Iterator[Sequence[str]]:
    """A second namespace, joined to ours by a virtual cable. Yields the words that enter it."""
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        theirs = Path(f"/proc/{holder.pid}/ns/net")
        wait_until(lambda: not theirs.samefile("/proc/self/ns/net"), "the second namespace")
        enter = ("nsenter", f"--net={theirs}")
        process.run(f"ip link add here type veth peer name there netns {holder.pid}".split())
        for words, end, address in (((), "here", HERE), (enter, "there", THERE)):
            for step in (f"address add {address}/24 dev {end}", f"link set {end} up"):
                process.run([*words, "ip", *step.split()])
            process.run([*words, "ip", "link", "set", "lo", "up"])
        yield enter


def cut_off(
    name: str, space: Workspace, settings: sharing.Settings, enter: Sequence[str], plain: list[str]
) -> Figure:
    """Compile cold, and unplug the other machine once its first object has come."""
    scheduler, link = Scheduler(1), [*enter, "ip", "link", "set", "there"]
    with (
        cache.emptied("objects", "costs"),
        sharing.shared(settings, scheduler) as others,
        ThreadPoolExecutor(1) as pool,
    ):
        assert others
        compiling = pool.submit(digests, space, scheduler)
        wait_until(lambda: others.sent or others.found or compiling.done(), "an object", 3600)
        process.run([*link, "down"])
        cut_at, made = time.monotonic(), compiling.result()
    process.run([*link, "up"])
    away, same = len(others.sent + others.found), made == plain
    value = (
        f"{away} of {len(made)} objects from there, {'same' if same else 'OTHER'} bytes, "
        f"done {time.monotonic() - cut_at:.0f} s after the cut"
    )
    progress.note(f"{name}: {value}")
    return Figure(name, value, "some from each, same bytes", same and 0 < away < len(made))


def measure(folder: Path) -> Iterator[Figure]:
    with (
        other_machine() as enter,
        redis(folder, "--protected-mode", "no", host=HERE) as server,
        subprocess.Popen(
            [*enter, sys.executable, "-m", __spec__.name, server.url],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as partner,
        configured("first-machine") as space,
    ):
        assert partner.stdin
        assert partner.stdout
        plain = digests(space, Scheduler())
        with cluster(folder, HERE, THERE, enter) as workers:
            os.environ[TOKEN] = workers.token
            settings = sharing.read_settings(None, workers.url, None)
            yield cut_off("--workers", space, settings, enter, plain)
        partner.stdout.readline()
        os.write(partner.stdin.fileno(), b"start\n")
        settings = sharing.read_settings(server.url, None, "1/2")
        yield cut_off("--part 1/2", space, settings, enter, plain)
        same = json.loads(partner.stdout.read()) == plain
    yield Figure("--part 2/2", f"{'same' if same else 'OTHER'} bytes", "same bytes", same)


def second_part(address: str) -> list[str]:
    scheduler = Scheduler(1)
    with configured("second-machine") as space, cache.emptied("objects", "costs"):
        input("configured\n")
        with sharing.shared(sharing.read_settings(address, None, "2/2"), scheduler):
            return digests(space, scheduler)


if __name__ == "__main__":
    with (
        progress.listening(show_event),
        tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as scratch,
    ):
        if sys.argv[1:]:
            print(json.dumps(second_part(sys.argv[1])))
        else:
            print(json.dumps([asdict(figure) for figure in measure(Path(scratch))]))
