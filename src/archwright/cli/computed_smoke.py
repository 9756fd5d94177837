"""The options and output of `archwright smoke --as`."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from archwright.cli.output import finish, say
from archwright.core.errors import InputError
from archwright.core.scheduler import Scheduler
from archwright.environment.find import find_python
from archwright.lowering.bundle import Bundle
from archwright.smoke import computing
from archwright.smoke.report import Computed, SmokeReport
from archwright.smoke.run import Options
from archwright.wheels.choose import WheelQuery

_FLAGS = {"shown": "--as", "report_file": "--report", "imports": "--import"}
_EXCLUDED = {
    "shown": ("arch", "recipe", "index", "caches", "imports"),
    "prepared": ("prepare", "wheel", "engine"),
    "prepare": ("python", "model", "level", "only", "timeout", "report_file", "junit"),
}


def check_options(given: Mapping[str, Any]) -> None:
    for name in (name for name in _EXCLUDED if given[name] is not None):
        if given["shown"] is None:
            raise InputError(f"--{name} needs --as")
        if other := next(filter(given.get, _EXCLUDED[name]), None):
            flags = (_FLAGS.get(each, f"--{each}") for each in (other, name))
            raise InputError(" cannot go with ".join(flags))


def _bundle(given: Mapping[str, Any], options: Options, folder: Path) -> Bundle:
    query = WheelQuery(wheel=given["wheel"], engine=given["engine"])
    scheduler = Scheduler(options.jobs, options.memory)
    return computing.prepare(query, computing.shown_target(given["shown"]), folder, scheduler)


def prepare(given: Mapping[str, Any], options: Options) -> None:
    bundle = _bundle(given, options, given["prepare"])
    count = sum(not module.failure for module in bundle.modules)
    text = f"{given['prepare']} holds {count} lowered modules of {bundle.wheel}"
    fields = bundle.model_dump(mode="json", exclude={"kernels"}, exclude_none=True)
    finish({"ok": True, **fields}, given["as_json"], lambda: say(text))


def compute(given: Mapping[str, Any], options: Options) -> SmokeReport:
    target = computing.shown_target(given["shown"])
    python = find_python(given["python"]) if given["python"] else None
    hopper = computing.require_hopper()
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder := given["prepared"]):
            _bundle(given, options, folder := Path(scratch))
        return computing.compute(folder, target, hopper, python, options)


def _family(kernel: str) -> str:
    """torch and cuBLAS have dozens of kernels, which the JSON report lists."""
    name = re.split(r"(?<=\w)[<(]", kernel.removeprefix("void "))[0]
    if name.startswith(("at::", "at_cuda_detail::")):
        return "torch's kernels"
    return "cuBLAS's kernels" if name.startswith("nvjet_") else name


def show(report: SmokeReport, computed: Computed) -> None:
    say(f"\nComputed as {computed.gpu}, with the host code of {computed.host_code}")
    kernels = (kernel for check in report.checks for kernel in check.hopper_kernels or ())
    if names := sorted(set(map(_family, kernels))):
        say(f"Ran as Hopper's own code: {', '.join(names)}")
    if lost := [module.name for module in computed.modules if module.failure]:
        say(f"Not lowered, since the official wheel has no PTX: {'; '.join(lost)}")
