"""Runs the checks side by side, against one deadline."""

import platform
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from archwright.check.doctor import (
    compilers,
    cuda_packages,
    cute_dsl,
    engine,
    host,
    machine,
    packages,
    ptxas,
    torch_build,
    variables,
    vocabulary,
)
from archwright.check.doctor.compare import differences
from archwright.check.doctor.installation import describe
from archwright.check.doctor.report import Facts, Report
from archwright.check.doctor.subject import CheckContext, Fact, OutOfTimeError
from archwright.core.errors import ArchwrightError
from archwright.core.findings import Finding, Severity
from archwright.core.secrets import mask
from archwright.gpu.arch import Arch
from archwright.gpu.catalog import Driver, Gpu
from archwright.gpu.detect import all_installed_gpus
from archwright.gpu.target import own_gpu

TIME_LIMIT = 120.0
_OVERHEAD = 2.0
"""Seconds of the limit that are kept for starting up and printing."""

Check = Callable[[CheckContext], Iterable[Finding | Fact]]
CHECKS: dict[str, Check] = {
    "GPU and driver": machine.check_gpu,
    "torch": torch_build.check_torch,
    "Triton": packages.check_triton,
    "ptxas": ptxas.check_ptxas,
    "CUDA packages": cuda_packages.check_cuda_packages,
    "engine audit": engine.check_engine,
    "requirements": packages.check_requirements,
    "FlashInfer": packages.check_flashinfer,
    "CuTe DSL": cute_dsl.check_cute_dsl,
    "NCCL": cuda_packages.check_nccl,
    "host compilers": compilers.check_host_compilers,
    "CUDA compiler": compilers.check_cuda_compiler,
    "variables": variables.check_variables,
    "LD_LIBRARY_PATH": variables.check_library_path,
    "vllm on PATH": variables.check_command,
    "shared memory": machine.check_shared_memory,
    "container runtime": host.check_container_runtime,
    "pinned memory": host.check_pinned_memory,
    "peer-to-peer": host.check_peer_to_peer,
    "RDMA": host.check_rdma,
    "vocabulary": vocabulary.check_vocabulary,
    "imports": engine.check_imports,
}


@dataclass
class _Run:
    name: str
    observations: list[Finding | Fact] = field(default_factory=list)
    error: Exception | None = None
    finished: bool = False

    def start(self, check: Check, subject: CheckContext) -> threading.Thread:
        def work() -> None:
            try:
                for observation in check(subject):
                    self.observations.append(observation)
                self.finished = True
            except Exception as error:
                self.error = error

        # A check that is late is left behind, and must not keep the program from ending.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        return thread

    def why_unfinished(self, limit: float) -> Finding:
        if self.error is None or isinstance(self.error, OutOfTimeError):
            message = f"The check of {self.name} did not finish within {limit:g} s."
            message = f"{message} {self.error or ''}".strip()
            fix = f"Run again with --timeout {min(3600, max(120, 4 * limit)):g}."
            return Finding("out-of-time", "unchecked", message, fix)
        if isinstance(self.error, ArchwrightError):
            message = f"The check of {self.name} found a damaged file: {self.error.message}"
            return Finding("damaged", "error", message, "Reinstall the package that holds it.")
        if isinstance(self.error, OSError):
            message = f"The check of {self.name} could not read what it needs: {self.error}"
            return Finding("unreadable", "unchecked", message, "Run as the user who runs vLLM.")
        raise self.error


def examine(
    python: Path,
    gpu: Gpu | None = None,
    driver: Driver | None = None,
    *,
    other: Report | None = None,
    limit: float = TIME_LIMIT,
) -> Report:
    """Check an environment for this machine's GPU, or for `gpu`; compare it with `other`."""
    deadline = time.monotonic() + max(limit - _OVERHEAD, limit / 2)
    installed = tuple(all_installed_gpus())
    if own := own_gpu(Arch(*gpu.capability, "a") if gpu else None):
        gpu, driver = gpu or own.gpu, driver or own.loaded_driver
    with tempfile.TemporaryDirectory(prefix="archwright-", ignore_cleanup_errors=True) as folder:
        installation = describe(python, limit)
        subject = CheckContext(installation, gpu, driver, installed, Path(folder), deadline)
        runs = [_Run(name) for name in CHECKS]
        for thread in [run.start(CHECKS[run.name], subject) for run in runs]:
            thread.join(max(0, deadline + 0.2 - time.monotonic()))
        report = _report(python, runs, limit)
    findings = [*report.findings, *(differences(report, other) if other else ())]
    findings.sort(key=lambda finding: get_args(Severity).index(finding.severity))
    return report.model_copy(update={"findings": tuple(findings)})


def _report(python: Path, runs: list[_Run], limit: float) -> Report:
    facts: Facts = {}
    findings, checked = [], []
    for run in runs:
        finished = run.finished
        checked += [run.name] if finished else []
        for each in [*run.observations, *(() if finished else [run.why_unfinished(limit)])]:
            if isinstance(each, Fact):
                facts.setdefault(each.section, {})[each.name] = mask(str(each.value))
            else:
                fix = each.fix and mask(each.fix)
                findings.append(replace(each, message=mask(each.message), fix=fix))
    for section in ("packages", "variables"):
        facts[section] = dict(sorted(facts.get(section, {}).items()))
    return Report(
        host=platform.node(),
        python=mask(str(python)),
        checked=tuple(checked),
        facts=facts,
        findings=tuple(findings),
    )
