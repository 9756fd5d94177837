"""What is being tested: the environment's packages and modules, and which wheel they came from."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.binary.elf import is_elf
from archwright.binary.fatbin import read_modules
from archwright.binary.placement import place
from archwright.binary.record import matches, parse_record
from archwright.binary.wheel import Wheel
from archwright.core.errors import InputError
from archwright.core.files import sha256_file
from archwright.core.scheduler import Cost
from archwright.environment.layout import Runtime
from archwright.gpu.target import Target
from archwright.recipe.manifest import FILE_NAME, read_manifest
from archwright.smoke.launcher import Check, Launcher


@dataclass(frozen=True)
class Subject:
    versions: dict[str, str]
    site: Path
    files: tuple[str, ...]
    """The engine's, relative to `site`."""

    @property
    def is_whole_build(self) -> bool:
        paths = (self.site / name for name in self.files if name.endswith(f"-info/{FILE_NAME}"))
        manifest = next((read_manifest(path.parent) for path in paths), None)
        return bool(manifest and manifest.made_by == "build" and not manifest.models)

    def modules(self, target: Target) -> list[dict[str, Any]]:
        """The request of the probe that loads them. One that pruning has emptied is left out."""
        gpu, driver = target.gpu, target.assumed_driver
        libraries = [self.site / name for name in self.files if ".so" in Path(name).suffixes]
        found = []
        for library in filter(is_elf, filter(Path.is_file, libraries)):
            for module in (module for module in read_modules(library) if module.images):
                placed = place(module, gpu.capability, driver)
                code = placed.image and str(placed.image)
                if placed.state == "refused":
                    code = f"only {code}, which is too new for driver {driver.branch}"
                where = {"library": str(library), "offset": module.offset, "size": module.size}
                found.append({**where, "code": code})
        return found


def examine(launcher: Launcher, package: str, others: tuple[str, ...]) -> Subject:
    output = launcher.folder / "inventory" / "found.json"
    arguments = {"package": package, "others": others, "output": str(output)}
    outcome = launcher.run(Check("inventory", "inventory:describe", arguments, Cost(0, 0), 120))
    if outcome.status != "passed":
        raise InputError(
            f"cannot test {launcher.python}: {outcome.summary}",
            fix=f"Give --python the interpreter of an environment that has {package}.",
            log=output.with_name("log.txt"),
        )
    found = json.loads(output.read_text())
    return Subject(found["versions"], Path(found["site"]), tuple(found["files"]))


def identify(subject: Subject, python: Path, wheel: Path | None) -> tuple[str | None, str | None]:
    """The name and hash of the wheel under test, if they can be known."""
    if wheel:
        _require_installed(wheel, subject.site)
        return wheel.name, sha256_file(wheel)
    runtime = Runtime(python.parent.parent)
    if runtime.record_path.is_file():
        record = runtime.record()
        dist_info = "-".join(record.wheel.split("-")[:2]) + ".dist-info/METADATA"
        if dist_info in subject.files:
            return record.wheel, record.sha256
    return None, None


def _require_installed(wheel: Path, site: Path) -> None:
    with Wheel(wheel) as opened:
        record = parse_record(opened.read(f"{opened.dist_info}/RECORD"))
    for name, entry in record.items():
        is_data = name.partition("/")[0].endswith(".data")
        if entry.hash_ and not is_data and not matches(entry, site / name):
            raise InputError(
                f"{wheel.name} is not what is installed in {site}: {name} differs",
                fix="Leave out --python to test the wheel, or --wheel to test the environment.",
            )
