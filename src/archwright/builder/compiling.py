"""Compiles units through the object cache and the scheduler, the same in every folder."""

import json
import os
import re
import shlex
import shutil
import socketserver
import tempfile
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

from archwright import sharing
from archwright.core import process, progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import digest_of
from archwright.core.scheduler import Cost, Scheduler, Stopped, killed_for_memory
from archwright.core.text import counted, format_size
from archwright.plan.configure import Workspace
from archwright.plan.launcher import SOCKET
from archwright.plan.unit import Unit, without_outputs
from archwright.source import costs
from archwright.store.kept_ptx import keep_intermediates
from archwright.store.objects import ObjectCache, read_depfile

_PATH_MAP = "path-map.rsp"
_ERROR = re.compile(
    r"\b(error|fatal)\b *(#\S+)?:|: (undefined reference to|multiple definition of)"
)
_FOR_WORKERS = (
    *("conda/bin/*-linux-gnu-*", "conda/*-linux-gnu/bin", "conda/libexec/gcc/*/*/cc1plus"),
    *("conda/lib/libz*.so*", "conda/lib/libstdc++.so*", "conda/lib/libgcc_s.so*"),
    *("conda/include", "conda/lib/gcc/*/*/include*", "conda/*-linux-gnu/**/include"),
    *("cuda/bin", "cuda/nvvm/bin", "cuda/nvvm/libdevice", "cuda/include", "cuda/targets"),
    *("host/nvidia/*/include", "target/nvidia/*/include", "*/torch/include"),
)


class UnitCompiler:
    """Compiles the units of one configured workspace."""

    def __init__(self, space: Workspace, scheduler: Scheduler) -> None:
        self.space = space
        self.scheduler = scheduler
        self.cache = ObjectCache(space.build)
        self.compiled: dict[str, Cost] = {}
        """What was not in the cache, with its CPU time and peak memory."""
        self._moves = ((space.toolchain.root, "../toolchain"), (space.root, ".."))
        self._scans = threading.Semaphore(scheduler.jobs)
        (space.build / _PATH_MAP).write_text(_path_map(space.toolchain.root, space.root))

    def _portable(self, word: str) -> str:
        for old, new in self._moves:
            word = word.replace(f"{old}/", f"{new}/")
        return word

    def _command(self, unit: Unit) -> list[str]:
        """The unit's command with relative paths, without the options that name its outputs."""
        words = [self._portable(word) for word in without_outputs(unit.argv)]
        if words[0].endswith("nvcc"):
            seed = int(digest_of([unit.target, unit.name])[:7], 16)
            return [*words, f"-Xcompiler=@{_PATH_MAP}", f"--frandom-seed={seed}"]
        return [*words, f"@{_PATH_MAP}"]

    def _response_files(self, command: Iterable[str]) -> dict[str, str]:
        """In which CMake passes include folders."""
        named = [word for word in command if word.endswith(".rsp") and _PATH_MAP not in word]
        return {name: self._portable((self.space.build / name).read_text()) for name in named}

    def _key(self, unit: Unit) -> str:
        command = self._command(unit)
        files = list(self._response_files(command).values())
        source = self.cache.hash_of(self._portable(str(unit.source)))
        return digest_of([self.space.toolchain.key, command, files, source])

    def job_name(self, unit: Unit) -> str:
        twins = sum(other.name == unit.name for other in self.space.units)
        return unit.name if twins < 2 else f"{unit.name} ({unit.target})"

    def cached(self, unit: Unit) -> Path | None:
        """The cache's object for the unit as its files are now."""
        return self.cache.find(self._key(unit))

    def missing(self, units: Sequence[Unit]) -> list[Unit]:
        """The units that are not in the cache."""
        return [unit for unit in units if not self.cached(unit)]

    def inputs(self, unit: Unit) -> list[str]:
        """The files that the unit reads, relative to the build folder, without compiling it."""
        cached = self.cached(unit)
        return self.cache.inputs_of(cached) if cached else self._scan(unit)

    def identity(self, unit: Unit, inputs: Sequence[str]) -> str:
        """The same in every workspace that can share the object. `inputs` are the files read."""
        return digest_of([self._key(unit), {name: self.cache.hash_of(name) for name in inputs}])

    def compile(self, unit: Unit) -> Path:
        """Make the unit's object file."""
        key, others = self._key(unit), sharing.active()
        unit.object.parent.mkdir(parents=True, exist_ok=True)
        if cached := self.cache.find(key):
            self.scheduler.skip(self.job_name(unit))
            shutil.copyfile(cached, unit.object)
            if others:
                job = self._job(unit, self.cache.inputs_of(cached))
                others.offer(job.key, cached.read_bytes())
        elif others and (inputs := self._scan(unit)):
            result = others.obtain(self._job(unit, inputs), lambda: self._run(unit).read_bytes())
            if self.job_name(unit) not in self.compiled:
                unit.object.write_bytes(result)
                self.cache.keep(key, inputs, unit.object)
        else:
            self._run(unit)
        return unit.object

    def _run(self, unit: Unit) -> Path:
        name, space = self.job_name(unit), self.space
        depfile = Path(f"{unit.object}.inputs")
        output, rule = (os.path.relpath(path, space.build) for path in (unit.object, depfile))
        argv = [*self._command(unit), "-MD", "-MF", rule, "-o", output]
        with tempfile.TemporaryDirectory(dir=space.root / "tmp") as kept:
            if argv[0].endswith("nvcc"):
                argv += ["--keep", f"--keep-dir={os.path.relpath(kept, space.build)}"]
            env = space.environment()
            result = self.scheduler.run(name, argv, unit.cost, env=env, cwd=space.build)
            if not result.returncode:
                keep_intermediates(Path(kept))
        with space.log.open("a") as log:
            log.write(f"$ {shlex.join(argv)}\n{result.output}")
        if killed_for_memory(result):
            raise ArchwrightError(
                f"{unit.name} does not compile in {format_size(self.scheduler.memory)} of memory",
                fix="Free some memory or add swap, and run the same command again.",
                log=space.log,
            )
        if result.returncode:
            raise ArchwrightError(
                f"{unit.name} does not compile:\n{first_error(result.output)}", log=space.log
            )
        self.cache.keep(self._key(unit), self._inputs(depfile), unit.object)
        self.compiled[name] = Cost(result.cpu_seconds, result.peak_bytes)
        costs.remember(space.recipe, unit.name, self.compiled[name])
        return unit.object

    def _inputs(self, depfile: Path) -> list[str]:
        """Without the toolchain's headers, which its key pins."""
        names = map(self._portable, read_depfile(depfile.read_text()))
        return [name for name in names if not name.startswith("../toolchain/")]

    def _scan(self, unit: Unit) -> list[str]:
        """What compiling would read; nothing if it would fail, or reads outside the workspace."""
        depfile = Path(f"{unit.object}.inputs")
        depfile.parent.mkdir(parents=True, exist_ok=True)
        command = [word for word in self._command(unit) if word != "-c"]
        argv = [*command, "-M", "-MF", os.path.relpath(depfile, self.space.build)]
        with self._scans:
            scan = process.run(
                argv, env=self.space.environment(), cwd=self.space.build, check=False
            )
        inputs = [] if scan.returncode else self._inputs(depfile)
        places = (Path(os.path.normpath(self.space.build / name)) for name in inputs)
        inside = all(place.is_relative_to(self.space.root) and place.is_file() for place in places)
        return inputs if inside else []

    def _job(self, unit: Unit, inputs: Sequence[str]) -> sharing.Job:
        there, tools, command = sharing.WORKER_ROOT, self.space.toolchain, self._command(unit)

        def files() -> dict[str, bytes]:
            texts = self._response_files(command)
            texts[_PATH_MAP] = _path_map(there / "toolchain", there)
            sources = {name: (self.space.build / name).read_bytes() for name in inputs}
            return sources | {name: text.encode() for name, text in texts.items()}

        environment = {
            name: value.replace(str(tools.root), str(there / "toolchain")).replace(
                str(self.space.root), str(there)
            )
            for name, value in self.space.environment().items()
        }
        return sharing.Job(
            name=self.job_name(unit),
            key=self.identity(unit, inputs),
            cost=unit.cost,
            tools=sharing.Tools(tools.key, tools.root, _FOR_WORKERS),
            commands=((*command, "-o", "unit.o"),),
            output="unit.o",
            files=files,
            environment=environment,
        )

    def compile_all(self, units: Sequence[Unit]) -> list[Path]:
        self.scheduler.expect({self.job_name(unit): unit.cost for unit in self.missing(units)})
        return self.scheduler.map(self.compile, units)


def _path_map(toolchain: Path, root: Path) -> str:
    """For the headers that GCC and nvcc find by themselves, under their real paths."""
    options = (f"-ffile-prefix-map={toolchain}=../toolchain", f"-ffile-prefix-map={root}=..")
    return "\n".join(json.dumps(option, ensure_ascii=False) for option in options)


def first_error(output: str) -> str:
    """The first error in a compiler's output with the lines after it, or else the output's end."""
    lines = output.splitlines()
    errors = (at for at, line in enumerate(lines) if _ERROR.search(line))
    start = next(errors, max(len(lines) - 6, 0))
    return "\n".join(line[:400] for line in lines[start : start + 6])


def build_and_install(compiler: UnitCompiler, prefix: Path) -> None:
    """Have ninja build the recipe's targets, and CMake install them, stripped, under `prefix`."""
    space, scheduler = compiler.space, compiler.scheduler
    units = {unit.object: unit for unit in space.units}
    failures: list[Exception] = []

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            argv = json.loads(self.rfile.readline())
            try:
                unit = units[space.build / argv[argv.index("-o") + 1]]
                compiler.compile(unit)
                # The build folder is never reused, so ninja needs no list of headers.
                Path(f"{unit.object}.d").write_text(f"{argv[argv.index('-o') + 1]}:\n")
                self.wfile.write(b"0\n")
            except Exception as error:
                failures.append(error)
                scheduler.stop()
                self.wfile.write(b"1\n")

    class Server(socketserver.ThreadingUnixStreamServer):
        daemon_threads = True
        request_queue_size = len(units) + 8

    missing = compiler.missing(space.units)
    scheduler.expect({compiler.job_name(unit): unit.cost for unit in missing})
    cached = len(units) - len(missing)
    with (
        progress.step(f"Compiling {counted(len(missing), 'file')} ({cached} cached)"),
        tempfile.TemporaryDirectory() as folder,
        Server(f"{folder}/socket", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            result = space.drive_cmake(
                space.environment(**{SOCKET: f"{folder}/socket"}),
                arguments=["--parallel", str(len(units) + 8)],
                targets=space.recipe.targets,
                prefix=prefix,
            )
        finally:
            server.shutdown()
        if failures:
            raise min(failures, key=lambda error: isinstance(error, Stopped))
        if result.returncode:
            raise ArchwrightError(f"linking failed:\n{first_error(result.output)}", log=space.log)
