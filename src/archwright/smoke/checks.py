"""The checks of each level, for one recipe on one GPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core.scheduler import Cost
from archwright.gpu.target import Target
from archwright.smoke.backends import expected_kernels, small_arguments
from archwright.smoke.launcher import Check
from archwright.smoke.report import REAL_WEIGHTS
from archwright.smoke.settings import SmallModel, SmokeSettings
from archwright.smoke.subject import Subject

LEVELS = ("load", "kernels", "models", "serve")

_GB = 10**9
_LIGHT = Cost(15, 2 * _GB)
_EAGER = Cost(90, 5 * _GB)
_COMPILED = Cost(150, 6 * _GB)
_NVCC = Cost(200, 8 * _GB)
"""Starts first, since compiled models wait for what it compiles."""
_WHOLE_MACHINE = Cost(0, 10**6 * _GB)
_LIMITS = {_LIGHT: 300, _EAGER: 900, _COMPILED: 900, _NVCC: 900, _WHOLE_MACHINE: 3600}


@dataclass(frozen=True)
class RealModel:
    name: str
    """On the model hub, or a folder."""
    arguments: tuple[str, ...]
    images: bool


@dataclass(frozen=True)
class Planner:
    settings: SmokeSettings
    release: str
    target: Target
    folder: Path
    caches: Path
    limit: float | None = None

    def checks(self, subject: Subject, real: RealModel | None) -> list[Check]:
        return [*self._kernels(subject), *self._models(), *self._servers(real)]

    def _check(
        self, name: str, probe: str, cost: Cost, arguments: dict[str, Any], why: str | None = None
    ) -> Check:
        caches = str(self.caches)
        isolation = {} if cost == _WHOLE_MACHINE else self.settings.isolation
        eager = self.settings.eager if cost == _EAGER else {}
        variables = {**self.settings.environment, **isolation, **eager}
        environment = {key: value.replace("{caches}", caches) for key, value in variables.items()}
        return Check(name, probe, arguments, cost, self.limit or _LIMITS[cost], environment, why)

    def _kernels(self, subject: Subject) -> Iterator[Check]:
        if rehearsed := [kernel for kernel in self.settings.kernels.values() if kernel.rehearse]:
            extensions = sorted({name for kernel in rehearsed for name in kernel.extensions})
            calls = {"cases": [kernel.case for kernel in rehearsed], "extensions": extensions}
            yield self._check("load/schemas", "operators:rehearse", _LIGHT, calls)
        modules = {"modules": subject.modules(self.target)}
        yield self._check("kernels/modules", "modules:load_all", _LIGHT, modules)
        for name, kernel in self.settings.kernels.items():
            why = None
            if kernel.majors and self.target.gpu.capability[0] not in kernel.majors:
                why = "needs compute capability " + " or ".join(f"{n}.x" for n in kernel.majors)
            if kernel.whole_build and not subject.is_whole_build:
                why = "needs a wheel that was built from source, without --models"
            arguments = {"case": kernel.case, "extensions": kernel.extensions}
            cost = _NVCC if kernel.compiles else _LIGHT
            yield self._check(f"kernels/{name}", "operators:compare", cost, arguments, why)

    def _arguments(self, name: str, *, pinned: bool = True) -> tuple[str, ...]:
        return small_arguments(self.release, self.target, self.settings, name, pinned=pinned)

    def _start(
        self, check: str, name: str, *extra: str, damage: str | None = None
    ) -> dict[str, Any]:
        model: SmallModel = self.settings.models[name]
        return {
            "spec": {
                "architecture": model.architecture,
                "weights": model.weights,
                "damage": damage,
            },
            "folder": str(self.folder / check / "checkpoint"),
            "arguments": [*self._arguments(name), *extra],
        }

    def _models(self) -> Iterator[Check]:
        for name, model in self.settings.models.items():
            backends = expected_kernels(self.settings, name, self._arguments(name))
            modes = (
                ("eager", _EAGER, ("--enforce-eager",), backends),
                ("compiled", _COMPILED, (), {**backends, **self.settings.compiled}),
            )
            for mode, cost, extra, expected in modes:
                check = f"models/{name}/{mode}"
                judged = {"tolerance": model.tolerance, "backends": expected}
                arguments = {**self._start(check, name, *extra), **judged}
                yield self._check(check, "models:compare", cost, arguments)
            for part, tensor in model.damage.items():
                check = f"models/{name}/damaged-{part}"
                start = self._start(check, name, "--enforce-eager", damage=tensor)
                arguments = {**start, "tolerance": model.tolerance}
                yield self._check(check, "models:expect_mismatch", _EAGER, arguments)

    def _servers(self, real: RealModel | None) -> Iterator[Check]:
        for name in (name for name, model in self.settings.models.items() if model.serve):
            check = f"serve/{name}"
            yield self._check(check, "serving:small_model", _COMPILED, self._start(check, name))
        for name in (name for name, model in self.settings.models.items() if model.serve_alone):
            check = f"serve/{name}-alone"
            start = self._start(check, name) | {"arguments": self._arguments(name, pinned=False)}
            yield self._check(check, "serving:small_model", _WHOLE_MACHINE, start)
        if real:
            arguments = {"model": real.name, "arguments": real.arguments, "images": real.images}
            yield self._check(REAL_WEIGHTS, "serving:real_model", _WHOLE_MACHINE, arguments)
