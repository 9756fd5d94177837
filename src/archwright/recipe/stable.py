"""Writes recipes, locks and manifests so that a new key does not change their bytes.

A manifest is part of its wheel, and a lock's digest is part of the manifest. If a key that a later
archwright adds were written at its default, one version would name two different wheels.
"""

from typing import Any

from pydantic import BaseModel

_ALWAYS_WRITTEN = {
    "Manifest": "format assemblers patches omitted models left_out",
    "Recipe": "format package other_cpus revision packages patches externals environment",
    "Compiler": "glibc",
    "Packages": "cuda build runtime runtime_conda runtime_compiler runtime_glibc indexes",
    "Project": "python_tag defines borrow extensions operators",
    "External": "mode files targets patches",
    "Lock": "format runtime",
    "RuntimeSet": "conda wheels",
    "Custom": "patches externals",
    "Tree": "patches",
}
"""By class name, the keys that the first release wrote even at their defaults. Never add one."""


def stable_json(model: BaseModel) -> str:
    return model.model_dump_json(indent=1, exclude=_unwritten(model), exclude_none=True)


def stable_dict(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude=_unwritten(model), exclude_none=True)


def _unwritten(value: object) -> dict[Any, Any]:
    """The later keys in `value` that are at their defaults, in the form of pydantic's `exclude`."""
    if isinstance(value, BaseModel):
        always = _ALWAYS_WRITTEN.get(type(value).__name__, "").split()
        return {
            name: (name not in always and item == field.get_default(call_default_factory=True))
            or _unwritten(item)
            for name, field in type(value).model_fields.items()
            for item in [getattr(value, name)]
        }
    if isinstance(value, dict):
        return {key: _unwritten(item) for key, item in value.items()}
    return dict(enumerate(map(_unwritten, value))) if isinstance(value, tuple | list) else {}
