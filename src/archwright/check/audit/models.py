"""What the verdicts on the engine's kernel families mean for each kind of model."""

from collections.abc import Iterable
from dataclasses import dataclass

from archwright.check.audit.advice import Advice
from archwright.check.audit.families import FamilyVerdict
from archwright.check.audit.inventory import Machine, Package
from archwright.check.audit.kernels import Kernels, Use
from archwright.check.audit.report import FamilyStatus, ModelRow, ModelStatus
from archwright.core.text import listed

_OUTCOMES: dict[ModelStatus, tuple[FamilyStatus, ...]] = {
    "fails": ("refused", "absent", "missing", "traps"),
    "left-out": ("left-out",),
    "jit": ("jit",),
}


@dataclass
class Models:
    package: Package
    kernels: Kernels
    machine: Machine
    verdicts: dict[str, FamilyVerdict]
    advice: Advice

    @property
    def recognised(self) -> bool:
        return self.package.whole and bool(self.verdicts[self.kernels.basis].members)

    def uses(self, model: str) -> list[Use]:
        manifest = self.package.manifest
        patches = [patch.name for patch in manifest.patches] if manifest else []
        return [
            use
            for use in self.kernels.models[model].uses
            if use.holds_on(self.machine.gpu.capability)
            and not (use.unless and self.verdicts[use.unless].status in ("native", "jit"))
            and not (use.unless_package and self.package.depends_on(use.unless_package))
            and not (use.unless_patch and any(use.unless_patch in name for name in patches))
        ]

    def _status(self, use: Use) -> FamilyStatus:
        return self.verdicts[use.family].status if use.family else "missing"

    def _cause(self, use: Use) -> str:
        name = self.verdicts[use.family].family.name if use.family else "no kernel"
        return f"{name} ({use.work})"

    def row(self, model: str) -> ModelRow:
        name = self.kernels.models[model].name
        manifest = self.package.manifest
        unwanted = manifest and manifest.models and model not in manifest.models
        for status, causes in _OUTCOMES.items():
            uses = [use for use in self.uses(model) if self._status(use) in causes]
            if unwanted or not self.recognised:
                uses = [use for use in uses if use.family]
            if uses:
                options = [self.advice.options_for(use) for use in uses]
                avoid = " ".join(dict.fromkeys(filter(None, options))) if all(options) else None
                # Another release may do without what this one's description requires.
                guess = not self.kernels.describes(self.package.version) and all(
                    self._status(use) == "missing" for use in uses
                )
                because = tuple(map(self._cause, uses))
                return ModelRow(model, name, "unchecked" if guess else status, because, avoid)
        if unwanted:
            return ModelRow(model, name, "left-out", ("built for other models",), None)
        return ModelRow(model, name, "ok" if self.recognised else "unchecked", (), None)

    def _using(self, families: Iterable[str]) -> list[ModelRow]:
        wanted = set(families)
        return [
            self.row(model)
            for model in self.kernels.models
            if any(use.family in wanted for use in self.uses(model))
        ]

    def affected(self, verdicts: Iterable[FamilyVerdict]) -> tuple[str, str]:
        """A sentence that names the models which use these families, and one with ways round."""
        rows = self._using(verdict.id for verdict in verdicts)
        names = f" Affected models: {listed(row.name for row in rows)}." if rows else ""
        ways = ways_round(rows)
        return names, f" Meanwhile, {ways}." if ways else ""


def ways_round(rows: Iterable[ModelRow]) -> str:
    """Options are given by model, because one that helps some models is ignored for others."""
    by_options: dict[str, list[str]] = {}
    for row in rows:
        if row.avoid:
            by_options.setdefault(row.avoid, []).append(row.name)
    return "; ".join(f"serve {listed(names)} with `{each}`" for each, names in by_options.items())
