"""Registers the changes that a rehearsal makes to the engine's modules."""

from collections.abc import Callable
from typing import Any

from ...environment.hook.imports import Action, after_import
from ...environment.probes.channel import report
from .events import Shortfall


def on_import(name: str) -> Callable[[Action], Action]:
    """A change that does not fit this release makes the verdict `unknown`."""

    def register(change: Action) -> Action:
        def apply(module: Any) -> None:
            try:
                change(module)
            except (AttributeError, ImportError) as error:
                report(Shortfall(f"this release's {name} is not as expected: {error}"))

        after_import(name, apply)
        return change

    return register
