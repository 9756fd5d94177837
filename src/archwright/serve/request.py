"""From what the user asked for to the settings that are served: the rules, then a rehearsal."""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from archwright.check.audit import audit
from archwright.core import progress
from archwright.core.errors import ArchwrightError, InputError
from archwright.core.machine import host_cpu
from archwright.engine.arguments import engine_arguments, is_set, options_in
from archwright.engine.facts import examine_model
from archwright.engine.hub import small_files
from archwright.engine.settings import Serving, base_arguments, plan_serving
from archwright.environment.layout import Runtime, locked
from archwright.gpu.catalog import Gpu
from archwright.gpu.detect import InstalledGpu
from archwright.rehearse import (
    Case,
    ModelFiles,
    Rehearsal,
    engine_from_wheel,
    engine_in,
    find_hardware,
    rehearse,
)
from archwright.rehearse.rehearsal import TRIES
from archwright.serve.reuse import keep_modules


@dataclass(frozen=True)
class Request:
    model: str
    arguments: tuple[str, ...] = ()
    profile: str | None = None
    node_options: Mapping[str, Any] = field(default_factory=dict)
    rehearsals: list[Rehearsal] = field(default_factory=list, compare=False)
    """Of the settings to be served, cure included, on each wheel or environment tried so far."""

    @cached_property
    def options(self) -> dict[str, Any]:
        return options_in(self.arguments)

    @cached_property
    def files(self) -> ModelFiles | None:
        """None for a model that we cannot read. vLLM knows more kinds of places than we do."""
        try:
            return small_files(self.model, self.options)
        except InputError as error:
            progress.note(f"choosing settings by the model's name alone: {error.message}")
            return None

    def plan(
        self, release: str, gpu: Gpu, warmed: Collection[str], failed: Rehearsal | None = None
    ) -> Serving:
        """With the changes that the rehearsal `failed` found."""
        files = self.files
        facts = examine_model(self.model, files.config, files.folder) if files else None
        found = [(self.node_options, "It follows from --nodes.")]
        if failed:
            found.append((self.cure(failed), f"Without it, a rehearsal fails: {failed.error}"))
        return plan_serving(
            release,
            gpu,
            self.model,
            self.arguments,
            facts,
            profile=self.profile,
            warmed=warmed,
            found=found,
        )

    def cure(self, result: Rehearsal) -> dict[str, Any]:
        """The options that make it pass, unless they need more GPUs or overrule the user."""
        changes = options_in(result.works_with or ())
        barred = "tensor-parallel-size" in changes or any(is_set(n, self.options) for n in changes)
        return {} if barred else changes

    def rehearse(
        self, source: Runtime | Path, gpu: InstalledGpu, tries: int = TRIES
    ) -> Rehearsal | None:
        """On an environment or a wheel. None where a rehearsal cannot tell."""
        if not self.files:
            return None
        if isinstance(source, Runtime):
            keep_modules(source, gpu.gpu, self.rehearsals)
        warmed = source.warmed if isinstance(source, Runtime) else {}
        plan = self.plan(locked(source)[0].engine, gpu.gpu, warmed)
        try:
            hardware = find_hardware(gpu.name, None if gpu.gpu.integrated else gpu.memory_bytes)
            engine = (
                engine_from_wheel(source) if isinstance(source, Path) else engine_in(source.folder)
            )
            arguments = engine_arguments(plan.arguments[2:])
            case = Case(engine, self.files, hardware, gpu.loaded_driver, arguments)
            result = served = rehearse(case, tries=tries)
            if result.works_with and result.verdict != "unknown" and self.cure(result):
                cured = replace(case, arguments=(*arguments, *result.works_with))
                served = rehearse(cured, tries=0)
        except ArchwrightError as error:
            progress.note(f"going on without a rehearsal: {error.message}")
            return None
        if result.verdict == "unknown":
            progress.note(f"going on, though the rehearsal could not tell: {result.error}")
            if result.works_with:
                progress.note(f"it passes a rehearsal with {shlex.join(result.works_with)}")
            return None
        self.rehearsals.append(served)
        if isinstance(source, Runtime):
            keep_modules(source, gpu.gpu, [served])
        return result

    def accepts_wheel(self, wheel: Path, gpu: InstalledGpu, *, force: bool = False) -> bool:
        """Whether the official wheel runs the model, with no slower backend in place of one."""
        if not (result := self.rehearse(wheel, gpu, tries=0)):
            return audit(wheel, gpu.gpu, gpu.loaded_driver, cpu=host_cpu()).ok
        if result.verdict == "does-not-fit" and not force:
            # No other wheel would make it fit.
            result = self.rehearse(wheel, gpu) or result
            if not self.cure(result):
                raise refusal(result, gpu.gpu)
        return result.verdict != "fails"


def refusal(result: Rehearsal, gpu: Gpu) -> ArchwrightError:
    """Says why the model cannot start, and what would work."""
    words = shlex.join(result.works_with or ())
    if "--tensor-parallel-size" in words and gpu.integrated:
        fix = "It fits on two machines: pass `--nodes IP,IP` on each."
    else:
        fix = f"It passes a rehearsal with {words}." if words else result.fix or ""
    state = "does not fit on" if result.verdict == "does-not-fit" else "would not start on"
    return ArchwrightError(
        f"{result.model} {state} {gpu.name}: {result.error}",
        fix=f"{fix} To try anyway, pass --force.".strip(),
        log=Path(result.log),
    )


def as_served(case: Case) -> Case:
    """The case with `serve`'s settings before its own arguments."""
    model, runtime = case.model, Runtime(case.engine.folder)
    settings = base_arguments(
        case.engine.version,
        case.hardware.gpu,
        model.name,
        model.config,
        case.arguments,
        warmed=() if case.engine.wheel_sha256 else runtime.warmed,
        folder=model.folder,
    )
    words = (word for setting in settings for word in setting.words)
    return replace(case, arguments=(*words, *case.arguments))
