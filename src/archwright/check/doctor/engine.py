"""The installed engine: its audit, and whether it imports."""

import platform
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from archwright.check.audit import audit
from archwright.check.audit.dependencies import host_runtimes
from archwright.check.audit.loose import binaries_under
from archwright.check.diagnose import diagnose_text
from archwright.check.doctor.installation import Distribution, ask, release
from archwright.check.doctor.subject import CheckContext, Fact, Observations, OutOfTimeError
from archwright.core.findings import Finding
from archwright.core.machine import parse_cpu
from archwright.environment.probes.channel import StepBegun

_JUDGED_HERE = {"compiled-at-first-use", "driver-too-old", "torch-version"}
"""Findings of the audit that other checks of doctor settle."""


def _alone(engine: Distribution, folder: Path) -> Path:
    """A site of links to the engine's files, since reading every other package takes too long."""
    folder.mkdir()
    for path in (engine.info, *binaries_under(engine.site / "vllm")):
        link = folder / path.relative_to(engine.site)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.absolute())
    return folder


def check_engine(subject: CheckContext) -> Observations:
    installation = subject.installation
    if not (engine := installation.packages.get("vllm")):
        message = f"vLLM is not installed for {installation.python}."
        fix = "Name its environment with --python, or make one with `archwright install`."
        yield Finding("engine-missing", "error", message, fix)
        return
    if not subject.gpu:
        return
    if not installation.torch_cuda:
        message = f"{engine} was not audited, since its extensions need a torch with CUDA."
        yield Finding("engine-unaudited", "unchecked", message, "Reinstall torch with CUDA.")
        return
    folders = installation.variables.get("LD_LIBRARY_PATH", "").split(":")
    outside = [path for each in folders if each for path in Path(each).glob("lib*.so*")]
    system = host_runtimes()
    outside += [path.with_name("libcuda.so.1") for path in system[:1] if subject.installed_gpus]
    report = audit(
        _alone(engine, subject.scratch / "engine"),
        subject.gpu,
        subject.driver,
        cpu=parse_cpu(installation.cpu),
        libraries=[*installation.sites, *filter(Path.is_file, outside), *system],
        glibc=release(platform.libc_ver()[1]),
    )
    counts = ", ".join(f"{count} {state}" for state, count in report.modules.items())
    yield Fact("cuda", "engine's modules", counts)
    details = f"`archwright audit` on {engine.site} has the details."
    alike = defaultdict(list)
    for finding in report.findings:
        if finding.code not in _JUDGED_HERE:
            alike[finding.code, finding.severity, finding.fix].append(finding)
    for first, *rest in alike.values():
        more = f" The audit has {len(rest)} more like it." if rest else ""
        # Advice on the audit's own options is of no use here.
        fix = first.fix if first.fix and first.severity != "unchecked" else details
        yield replace(first, message=first.message + more, fix=fix)


def _steps(subject: CheckContext) -> list[str]:
    """The quick ones first. The extensions link to the driver, so they load only beside one."""
    installation = subject.installation
    engine = installation.packages.get("vllm")
    steps = ["torch"] if "torch" in installation.packages else []
    if subject.installed_gpus and installation.torch_cuda:
        steps += map(str, sorted(engine.site.glob("vllm/_C*.so")) if engine else ())
        steps.append("kernel")
    return [*steps, "vllm"] if engine else steps


def _describe(step: str) -> str:
    if step == "kernel":
        return "Running a first kernel on the GPU"
    return f"Loading {Path(step).name}" if step.endswith(".so") else f"Importing {step}"


def check_imports(subject: CheckContext) -> Iterator[Finding]:
    if not (steps := _steps(subject)):
        return
    python = subject.installation.python
    done, events = ask(python, "imports:take_steps", subject.seconds_left, steps=steps)
    step = [steps[0], *(begun.name for begun in events.of(StepBegun))][-1]
    if done.timed_out:
        raise OutOfTimeError(f"{_describe(step)} had not ended.")
    if done.returncode:
        diagnosis = diagnose_text(done.output)
        if diagnosis.ok or not diagnosis.recognised:
            cause = f"The process ended with status {done.returncode}."
        elif diagnosis.rule:
            cause = f"{diagnosis.cause} ({diagnosis.evidence[-1]})"
        else:
            cause = diagnosis.cause
        fix = diagnosis.fix if diagnosis.rule else None
        general = "Fix the other findings first, or make a new environment: `archwright install`."
        code = "kernel-fails" if step == "kernel" else "import-fails"
        yield Finding(code, "error", f"{_describe(step)} fails. {cause}", fix or general)
