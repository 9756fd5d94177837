"""From the backends that serving settings pin, to the kernels that must then be seen to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from archwright.core.errors import InputError
from archwright.engine.arguments import engine_arguments, flatten, options_in, words_for
from archwright.engine.request import ModelRequest
from archwright.engine.settings import choose_settings
from archwright.gpu.catalog import dotted
from archwright.gpu.target import Target
from archwright.smoke.settings import SmokeSettings


def small_arguments(
    release: str, target: Target, settings: SmokeSettings, name: str, *, pinned: bool = True
) -> tuple[str, ...]:
    """vLLM's arguments for a small model: its pins, and whatever else `serve` would pass."""
    model = settings.models[name]
    pins = model.pins | model.pins_on.get(dotted(target.gpu.capability), {})
    own = (*words_for(pins), *settings.arguments) if pinned else ()
    request = ModelRequest(name, own, profile=model.settings)
    return engine_arguments(choose_settings(request, release, target).arguments)


def _plain(table: Mapping[str, Any]) -> dict[str, str]:
    return {name: str(value).strip().lower() for name, value in flatten(table)}


def expected_kernels(
    settings: SmokeSettings, model: str, arguments: Sequence[str]
) -> dict[str, str]:
    """Patterns of kernel names, by backend. A pin that cannot be checked is an error."""
    pins = _plain(options_in(arguments))
    unknown = {key for key, value in pins.items() if key.endswith("backend") and value != "auto"}
    expected = {}
    for backend in settings.backends:
        wanted = _plain(backend.when)
        if wanted.items() <= pins.items():
            unknown -= wanted.keys()
            if not backend.models or model in backend.models:
                expected[backend.name] = backend.kernel
    if unknown:
        listed = ", ".join(f"{key}: {pins[key]}" for key in sorted(unknown))
        raise InputError(
            f"{model} pins {listed}, and smoke.toml does not say which kernels show that it ran",
            fix="Add a [[backends]] table for it to the release's smoke.toml.",
        )
    return expected
