"""Proves without a GPU that a wheel installs and loads, natively or under qemu."""

import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from archwright.core import progress
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.findings import Finding
from archwright.core.machine import host_cpu
from archwright.environment.create import make_runtime, write_driver_stubs, write_startup
from archwright.environment.emulation import Emulator
from archwright.environment.layout import Runtime, locked
from archwright.environment.probes.channel import Returned, StepBegun
from archwright.environment.probes.load import StepEnded
from archwright.environment.probing import Probe, run_probe
from archwright.environment.requirements import hashed_requirements
from archwright.environment.site_packages import place_wheels
from archwright.recipe.manifest import require_manifest
from archwright.recipe.model import Recipe
from archwright.store import cache, downloads, evidence
from archwright.store.index import Platform
from archwright.store.pins import Pin

TIMEOUT = 1800

_CODES = {
    "pip": "install-failed",
    "import": "import-failed",
    "load": "extension-failed",
    "operators": "operator-missing",
}


@dataclass(frozen=True)
class LoadStep:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class LoadReport:
    on: str
    """The CPU, or the emulator and its host."""
    steps: tuple[LoadStep, ...]
    operators: dict[str, int] = field(default_factory=dict)
    """How many are registered in each of the recipe's namespaces."""
    versions: dict[str, str] = field(default_factory=dict)
    output: str = ""

    @property
    def ok(self) -> bool:
        return all(step.ok for step in self.steps)

    @property
    def findings(self) -> list[Finding]:
        return [
            Finding(_CODES.get(step.name.split()[0], "crashed"), "error", f"{step.name}: {why}")
            for step in self.steps
            if not step.ok and (why := step.detail or "failed")
        ]

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {"ok": self.ok, **asdict(self), "findings": findings}


def load_probe(recipe: Recipe) -> Probe:
    arguments = {
        "package": recipe.package.replace("-", "_"),
        "extensions": recipe.project.extensions,
        "operators": recipe.project.operators,
    }
    return Probe("environment.probes.load:load", arguments)


def probe_python(
    python: Path,
    recipe: Recipe,
    timeout: float = TIMEOUT,
    *,
    emulator: Emulator | None = None,
    env: Mapping[str, str] | None = None,
) -> LoadReport:
    """Run the load probe in any Python, with whatever driver library that finds."""
    emulator = emulator or Emulator(host_cpu())
    ended, events = run_probe(
        [python, "-I"], load_probe(recipe), env=env or {}, emulator=emulator, timeout=timeout
    )
    by_name = {s.name: LoadStep(s.name, False, "did not finish") for s in events.of(StepBegun)}
    by_name |= {s.name: LoadStep(s.name, s.ok, s.detail) for s in events.of(StepEnded)}
    steps, answer = list(by_name.values()), events.first(Returned)
    found = answer.value if answer else {}
    if ended.returncode not in (0, 1) or (not answer and all(step.ok for step in steps)):
        how = f"ran past {timeout:g} s" if ended.timed_out else f"status {ended.returncode}"
        first = next(iter(ended.output.strip().splitlines()), "")
        steps.append(LoadStep("python", False, f"ended early ({how}) {first}".strip()))
    operators, versions = found.get("operators", {}), found.get("versions", {})
    return LoadReport(emulator.name, tuple(steps), operators, versions, ended.output)


def probe_runtime(runtime: Runtime, root: Path | None = None) -> LoadReport:
    """Run the load probe with the stub for a driver. `root` is an unpacked image around it."""
    recipe, lock = locked(runtime.manifest())
    emulator = Emulator(lock.cpu, root)
    with progress.step(f"Loading {recipe.package} ({emulator.name})"):
        stub = {"LD_LIBRARY_PATH": str(runtime.driver_stubs)}
        return probe_python(runtime.python, recipe, emulator=emulator, env=stub)


def load_wheel(wheel: Path, *, unpack_all: bool = False) -> LoadReport:
    """Have pip install `wheel` in a throwaway environment, load it, and record the outcome.

    pip gets the whole hashed run-time set. Unless `unpack_all`, the dependencies are linked in
    beforehand, so that pip resolves against them and unpacks only the wheel.
    """
    manifest = require_manifest(wheel)
    recipe, lock = locked(manifest)
    emulator = Emulator(lock.cpu)
    emulator.check()
    pip = next((pin for pin in lock.runtime.wheels if pin.name == "pip"), None)
    if not pip:
        raise InputError(f"the run-time set of {wheel.name} has no pip")
    digest = sha256_file(wheel)
    version = str(Version(manifest.version))
    own = Pin(name=manifest.package, version=version, file="wheel", sha256=digest)
    with tempfile.TemporaryDirectory(dir=cache.area("throwaway")) as temporary:
        folder = Path(temporary, "env")
        if unpack_all:
            runtime = make_runtime(wheel, folder, stages=["system"])
            place_wheels([downloads.fetch(pip)], folder, folder, Platform(lock.cpu, recipe.python))
            files = [wheel, *downloads.fetch_all(lock.runtime.wheels)]
        else:
            runtime = make_runtime(wheel, folder, stages=["system", "cuda", "packages"])
            files = [wheel]
        with progress.step(f"Installing {wheel.name} with pip ({emulator.name})"):
            installed = _pip_install(runtime, emulator, [own, *lock.runtime.wheels], files)
        if installed.ok:
            if unpack_all:
                write_driver_stubs(runtime, lock)
            write_startup(runtime, wheel, manifest)
            loaded = probe_runtime(runtime)
            installed = replace(loaded, steps=(*installed.steps, *loaded.steps))
    detail = "; ".join(finding.message for finding in installed.findings) or (
        f"{installed.steps[0].detail}; {len(recipe.project.extensions)} extensions loaded, "
        f"{sum(installed.operators.values())} operators registered; a stub for the driver"
    )
    proof = evidence.Proof(stage="emulated", ok=installed.ok, on=emulator.name, detail=detail)
    evidence.record(digest, proof)
    return installed


def _pip_install(
    runtime: Runtime, emulator: Emulator, pins: list[Pin], files: list[Path]
) -> LoadReport:
    offered = runtime.folder.with_name("files")
    offered.mkdir()
    for file in files:
        (offered / file.name).symlink_to(file.resolve())
    requirements = runtime.folder.with_name("requirements.txt")
    requirements.write_text(hashed_requirements(pins))
    ended = emulator.run(
        [
            *(runtime.python, "-I", "-m", "pip", "install", "--require-hashes", "-r", requirements),
            *("--no-index", "--find-links", offered, "--no-compile", "--no-cache-dir"),
            *("--quiet", "--disable-pip-version-check", "--root-user-action", "ignore"),
        ],
        env={"PIP_CONFIG_FILE": "/dev/null"},
        timeout=4 * TIMEOUT,
        check=False,
    )
    what = "with" if len(files) > 1 else "against"
    detail = f"pip installed it {what} {len(pins) - 1} locked packages"
    if ended.returncode:
        detail = " ".join(ended.output.strip().splitlines()[-6:])
    step = LoadStep("pip install", not ended.returncode, detail)
    return LoadReport(emulator.name, (step,), output=ended.output)
