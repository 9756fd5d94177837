"""Changes a module of the engine as soon as it is imported, in whichever process that happens.

An environment's start-up hook and a probe each load a copy of this file. The copies work together.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[Any], None]


class ImportHook:
    """An entry of `sys.meta_path` that lets the other entries find and load each module."""

    def __init__(self) -> None:
        self.actions: dict[str, list[Action]] = {}
        self._finding: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.actions or name in self._finding:
            return None
        self._finding.add(name)
        try:
            found = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        finally:
            self._finding.remove(name)
        if spec and spec.loader:

            @wrap(spec.loader, "exec_module")
            def _(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
                execute(module)
                for action in self.actions[name]:
                    action(module)

        return spec


_hook = ImportHook()


def after_import(name: str, action: Action) -> None:
    """Call `action` with the module `name` once it has been loaded, which may be now."""
    if _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)
    _hook.actions.setdefault(name, []).append(action)
    if name in sys.modules:
        action(sys.modules[name])


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` with a function that gets the original as its first argument."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replacement(*arguments: Any, **options: Any) -> Any:
            return function(original, *arguments, **options)

        setattr(owner, name, replacement)

    return replace
