"""The checks of each level, for one recipe on one GPU."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from archwright.core.scheduler import Cost
from archwright.gpu.target import Target
from archwright.recipe.catalog import parse_release
from archwright.smoke.backends import expected_kernels, small_arguments
from archwright.smoke.launcher import Check
from archwright.smoke.report import REAL_WEIGHTS
from archwright.smoke.settings import SmallModel, SmokeSettings
from archwright.smoke.subject import Subject

LEVELS = ("load", "kernels", "models", "serve")

_EAGER_OPTIONS: dict[str, Any] = {"enforce-eager": True}
_GB = 10**9
_LIGHT = Cost(15, 2 * _GB)
_EAGER = Cost(90, 5 * _GB)
_COMPILED = Cost(150, 6 * _GB)
_NVCC = Cost(200, 8 * _GB)
"""Starts first, since compiled models wait for what it compiles."""
_CUTLASS = Cost(600, 14 * _GB)
_WHOLE_MACHINE = Cost(0, 10**6 * _GB)
_LIMITS = {
    _LIGHT: 300,
    _EAGER: 900,
    _COMPILED: 900,
    _NVCC: 900,
    _CUTLASS: 3600,
    _WHOLE_MACHINE: 3600,
}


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
    real_gpu: Target | None = None
    """The GPU that loads the modules, if it is only shown as `target`."""

    def checks(
        self, subject: Subject, real: RealModel | None, only: Sequence[str] = ()
    ) -> list[Check]:
        """A model that compiles for long is left out, unless a pattern in `only` names it."""
        return [
            *self._kernels(subject),
            *self._models(" ".join(only).lower()),
            *self._servers(real),
        ]

    def _check(
        self, name: str, probe: str, cost: Cost, arguments: dict[str, Any], why: str | None = None
    ) -> Check:
        caches = str(self.caches)
        isolation = {} if cost == _WHOLE_MACHINE else self.settings.isolation
        eager = self.settings.eager if cost == _EAGER else {}
        variables = {**self.settings.environment, **isolation, **eager}
        environment = {key: value.replace("{caches}", caches) for key, value in variables.items()}
        return Check(name, probe, arguments, cost, self.limit or _LIMITS[cost], environment, why)

    def _unfit(self, majors: tuple[int, ...]) -> str | None:
        if not majors or self.target.gpu.capability[0] in majors:
            return None
        return "needs compute capability " + " or ".join(f"{n}.x" for n in majors)

    def _unfit_for(self, name: str) -> str | None:
        model = self.settings.models[name]
        if model.since and parse_release(self.release) < parse_release(model.since):
            return f"needs vLLM {model.since} or later"
        return self._unfit(model.majors)

    def _kernels(self, subject: Subject) -> Iterator[Check]:
        if rehearsed := [kernel for kernel in self.settings.kernels.values() if kernel.rehearse]:
            extensions = sorted({name for kernel in rehearsed for name in kernel.extensions})
            calls = {"cases": [kernel.case for kernel in rehearsed], "extensions": extensions}
            yield self._check("load/schemas", "operators:rehearse", _LIGHT, calls)
        modules = {"modules": subject.modules(self.real_gpu or self.target)}
        yield self._check("kernels/modules", "modules:load_all", _LIGHT, modules)
        for name, kernel in self.settings.kernels.items():
            why = self._unfit(kernel.majors)
            if kernel.whole_build and not subject.is_whole_build:
                why = "needs a wheel that was built from source, without --models"
            arguments = {"case": kernel.case, "extensions": kernel.extensions}
            cost = _NVCC if kernel.compiles else _LIGHT
            yield self._check(f"kernels/{name}", "operators:compare", cost, arguments, why)

    def _start(
        self, check: str, name: str, options: Mapping[str, Any] | None, **spec: str
    ) -> dict[str, Any]:
        """`options` win over the model's pins. With None, nothing is pinned."""
        model: SmallModel = self.settings.models[name]
        return {
            "spec": {"architecture": model.architecture, "weights": model.weights, **spec},
            "folder": str(self.folder / check / "checkpoint"),
            "arguments": small_arguments(self.release, self.target, self.settings, name, options),
        }

    def _model(
        self, name: str, mode: str, options: Mapping[str, Any], *, sound: bool, **spec: str
    ) -> Check:
        """A model that is not `sound` must differ from its reference."""
        model, check = self.settings.models[name], f"models/{name}/{mode}"
        arguments = self._start(check, name, options, **spec)
        arguments["tolerance"] = model.tolerance
        eager = _EAGER_OPTIONS.items() <= options.items()
        if sound:
            backends = expected_kernels(self.settings, name, arguments["arguments"])
            compiled = {k: v for k, v in self.settings.compiled.items() if k not in model.without}
            arguments["backends"] = backends | ({} if eager else compiled)
        probe = "models:compare" if sound else "models:expect_mismatch"
        cost = _CUTLASS if model.compiles else _EAGER if eager else _COMPILED
        return self._check(check, probe, cost, arguments, self._unfit_for(name))

    def _models(self, named: str) -> Iterator[Check]:
        for name, model in self.settings.models.items():
            if model.compiles and name not in named:
                continue
            yield self._model(name, "eager", _EAGER_OPTIONS, sound=True)
            yield self._model(name, "compiled", {}, sound=True)
            for part, tensor in model.damage.items():
                yield self._model(
                    name, f"damaged-{part}", _EAGER_OPTIONS, sound=False, damage=tensor
                )
            for flaw, known in model.flaws.items():
                cured = _EAGER_OPTIONS | known.cure
                yield self._model(name, f"{flaw}-cured", cured, sound=True, flaw=flaw)
                yield self._model(name, f"{flaw}-uncured", _EAGER_OPTIONS, sound=False, flaw=flaw)

    def _server(self, name: str, *, alone: bool) -> Check:
        check = f"serve/{name}{'-alone' * alone}"
        start = self._start(check, name, None if alone else {})
        cost, why = (
            _WHOLE_MACHINE if alone else _COMPILED,
            self._unfit_for(name),
        )
        return self._check(check, "serving:small_model", cost, start, why)

    def _servers(self, real: RealModel | None) -> Iterator[Check]:
        models = self.settings.models.items()
        yield from (self._server(name, alone=False) for name, model in models if model.serve)
        yield from (self._server(name, alone=True) for name, model in models if model.serve_alone)
        if real:
            arguments = {"model": real.name, "arguments": real.arguments, "images": real.images}
            yield self._check(REAL_WEIGHTS, "serving:real_model", _WHOLE_MACHINE, arguments)
