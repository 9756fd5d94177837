"""Builds the library of a ninja file that FlashInfer wrote, from cached objects where it can."""

import json
import shlex
import shutil
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from archwright.core import process, progress
from archwright.core.errors import ArchwrightError
from archwright.core.files import digest_of, read_text, staged
from archwright.core.scheduler import Cost, Scheduler, Stopped, killed_for_memory
from archwright.core.text import counted
from archwright.rehearse.compiling.costs import compile_cost
from archwright.rehearse.compiling.tools import ModuleTools, tools_for
from archwright.rehearse.engine import Engine
from archwright.rehearse.report import Compile, short_module_name
from archwright.store.objects import ObjectCache, read_depfile


class CompilerError(ArchwrightError):
    """A compiler or the linker refused FlashInfer's code."""


@dataclass(frozen=True)
class _Rule:
    command: str
    source: str
    output: Path

    @property
    def compiles(self) -> bool:
        return " -c " in self.command


class _PortableObjects(ObjectCache):
    """Names files without their environment's folder, so that environments share objects."""

    def __init__(self, build: Path, places: Mapping[str, Path]) -> None:
        super().__init__(build)
        self._places = places

    def portable(self, text: str) -> str:
        for name, folder in self._places.items():
            text = text.replace(f"{folder}/", f"{name}/")
        return text

    def hash_of(self, name: str) -> str | None:
        first, _, rest = name.partition("/")
        return super().hash_of(f"{self._places[first]}/{rest}" if first in self._places else name)


@dataclass
class ModuleBuilder:
    engine: Engine
    workspace: Path
    """FlashInfer's, under which it generates sources."""
    budget: Callable[[], Scheduler]
    """Gives a scheduler with the jobs and the memory that are free now."""
    variables: Mapping[str, str]
    """The compilers' environment."""
    patience: float = float("inf")
    """A module is passed over if its missing files should take more seconds than this."""

    def __post_init__(self) -> None:
        self.modules: dict[str, Compile] = {}
        self.cpu_seconds = 0.0
        self.busy = threading.Lock()
        self._scheduler: Scheduler | None = None
        self._closed = False
        self._versions: dict[str, str] = {}

    @cached_property
    def _tools(self) -> ModuleTools:
        return tools_for(self.engine)

    def close(self) -> None:
        """Start no further compiler, and do not retry one that is killed."""
        self._closed = True
        if self._scheduler:
            self._scheduler.stop()

    def build(self, ninja: Path) -> Path | None:
        """The stripped library, or None if the module is passed over."""
        with self.busy:
            folder, name = ninja.parent, ninja.parent.name
            listing = shlex.join([str(self._tools.ninja), "-f", str(ninja), "-t", "compdb"])
            listed = json.loads(self._run(listing, folder))
            rules = [_Rule(r["command"], r["file"], folder / r["output"]) for r in listed]
            costs = [compile_cost(rule.source).seconds for rule in rules if rule.compiles]
            # A module is built again for each part, and stays unchecked if any was not compiled.
            sound = name not in self.modules or self.modules[name].checked
            module = self.modules[name] = Compile(
                compiler="FlashInfer",
                name=name,
                files=len(costs),
                cpu_seconds=round(sum(costs)),
                checked=False,
            )
            if not self._compile([rule for rule in rules if rule.compiles], folder):
                return None
            for rule in rules:
                if not rule.compiles:
                    self._run(rule.command, folder)
            library = self._stripped(rules[-1].output)
            made = {"checked": sound, "library": str(library)}
            self.modules[name] = module.model_copy(update=made)
            return library

    def _compile(self, rules: list[_Rule], folder: Path) -> bool:
        """False if the module is passed over."""
        places = {"$WORKSPACE": self.workspace, "$ENGINE": self.engine.folder}
        objects = _PortableObjects(folder, places)
        missing: dict[str, tuple[_Rule, str]] = {}
        for rule in rules:
            key = digest_of([self.engine.cpu, self._version(rule), objects.portable(rule.command)])
            if found := objects.find(key):
                shutil.copyfile(found, rule.output)
            else:
                missing[rule.output.name.removesuffix(".o").removeprefix(f"{folder.name}_")] = (
                    rule,
                    key,
                )
        if not missing:
            return True
        costs = {name: compile_cost(rule.source) for name, (rule, _) in missing.items()}
        scheduler = self._scheduler = self.budget()
        if self._closed:
            raise Stopped("the rehearsal has ended")
        if _duration(list(costs.values()), scheduler) > self.patience:
            return False

        def run(name: str) -> None:
            rule, key = missing[name]
            argv = self._tools.argv(rule.command)
            ended = scheduler.run(name, argv, costs[name], env=self.variables, cwd=folder)
            self._account(name, ended)
            if (depfile := Path(f"{rule.output}.d")).is_file():
                inputs = read_depfile(read_text(depfile))
                objects.keep(key, [*map(objects.portable, inputs)], rule.output)

        files = counted(len(missing), "file")
        if any(not rule.source.endswith("/stubs.cpp") for rule, _ in missing.values()):
            progress.note(f"compiling {files} of FlashInfer's {short_module_name(folder.name)}")
        scheduler.expect(costs)
        scheduler.map(run, missing)
        return True

    def _version(self, rule: _Rule) -> str:
        command = self._tools.version_command(rule.command)
        if command not in self._versions:
            self._versions[command] = self._run(command, self.workspace)
        return self._versions[command]

    def _stripped(self, library: Path) -> Path:
        if not self._tools.strip:
            return library
        with staged(copy := library.parent / "stripped" / library.name) as partial:
            words = (self._tools.strip, "-o", partial, library)
            self._run(shlex.join(map(str, words)), library.parent)
        return copy

    def _run(self, command: str, folder: Path) -> str:
        ended = process.run(self._tools.argv(command), env=self.variables, cwd=folder, check=False)
        self._account(Path(command.split()[0]).name, ended)
        return ended.output

    def _account(self, name: str, ended: process.Completed) -> None:
        self.cpu_seconds += ended.cpu_seconds
        if killed_for_memory(ended):
            raise ArchwrightError(f"this machine has too little memory to compile {name}")
        if ended.returncode and shutil.disk_usage(self.workspace).free < 1 << 28:
            raise ArchwrightError(f"the disk of {self.workspace} is full")
        if ended.returncode:
            lines = ended.output.strip().splitlines()
            first = next((at for at, line in enumerate(lines) if "error" in line.lower()), 0)
            raise CompilerError(f"{name} failed:\n" + "\n".join(lines[first : first + 15]))


def _duration(costs: list[Cost], scheduler: Scheduler) -> float:
    """The seconds that these compiles should take, given the jobs and the memory."""
    shares = (max(1 / scheduler.jobs, min(1, cost.memory / scheduler.memory)) for cost in costs)
    return sum(cost.seconds * share for cost, share in zip(costs, shares, strict=True))
