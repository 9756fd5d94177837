"""Times a start of vLLM to its first token on a GPU, without and with a warm archive.

    python benchmarks/first_token.py ENVIRONMENT MODEL [vLLM's arguments]

Every start has empty caches, and runs in a linked copy of the environment whose nvcc keeps a list
of its calls. The cold start runs beside the one that makes the archive.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from archwright.core.scheduler import Scheduler
from archwright.engine.request import read_request
from archwright.engine.settings import choose_settings
from archwright.environment.find import find_runtime
from archwright.environment.layout import Runtime
from archwright.environment.warm_archive import unpack_warm
from archwright.gpu.target import choose_target
from archwright.warm.starts import Start, time_start
from archwright.warm.warming import WarmOptions, warm

CHOICES = re.compile(r"\] (Using .*(?:ackend|ttention|ATTN|sampling).*|.*[Dd]irectly load.{,50})")


def linked_copy(original: Runtime, folder: Path) -> Runtime:
    if folder.exists():
        shutil.rmtree(folder)
    subprocess.run(["cp", "-al", original.folder, folder], check=True)
    copy = Runtime(folder)
    for warmed in (copy.warm, copy.site / "flashinfer/data/aot"):
        shutil.rmtree(warmed, ignore_errors=True)
    nvcc = copy.cuda_home / "bin/nvcc"
    nvcc.unlink()
    nvcc.write_text(
        f'#!/bin/sh\necho "$*" >> {folder}/calls\nexec {original.cuda_home}/bin/nvcc "$@"\n'
    )
    nvcc.chmod(0o755)
    (folder / "calls").touch()
    return copy


def report(model: str, name: str, runtime: Runtime, start: Start) -> None:
    calls = (runtime.folder / "calls").read_text().splitlines()
    compiles = sum(not call.startswith(("--version", "--list-gpu-arch")) for call in calls)
    print(
        f"{Path(model).name}, {name}: first token after {start.first_token:.0f} s; nvcc compiled "
        f"{compiles} times and was asked its version {len(calls) - compiles} times",
        flush=True,
    )


def main(folder: str, model: str, *arguments: str) -> None:
    original = find_runtime(Path(folder))
    manifest = original.manifest()
    target = choose_target()
    settings = choose_settings(read_request([model, *arguments]), manifest.version, target)
    print(f"{target.card}, {manifest.version}: vllm serve", model, *settings.arguments, flush=True)

    def start(name: str, runtime: Runtime) -> None:
        log = work / f"{name}.log"
        report(model, name, runtime, time_start(runtime, settings, work / name, log))
        print(*sorted(set(CHOICES.findall(log.read_text()))), sep="\n", flush=True)

    with (
        tempfile.TemporaryDirectory(dir=original.folder.parent) as temporary,
        ThreadPoolExecutor() as pool,
    ):
        work = Path(temporary)
        cold = pool.submit(lambda: start("cold", linked_copy(original, work / "plain")))
        maker, archive = linked_copy(original, work / "env"), work / "archive.zst"
        served = (shlex.join([model, *arguments]),)
        made = warm(WarmOptions(served=served, venv=maker.folder, out=archive), Scheduler())
        report(model, "FlashInfer's kernels ahead", maker, made.starts[model])
        print(f"archive: {archive.stat().st_size / 1e6:.1f} MB, {made.kernels}", flush=True)
        user = linked_copy(original, work / "env")
        unpack_warm(archive, user, manifest)
        start("warm", user)
        cold.result()


if __name__ == "__main__":
    main(*sys.argv[1:])
