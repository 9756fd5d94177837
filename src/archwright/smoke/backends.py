"""From the backends that serving settings pin, to the kernels that must then be seen to run."""

from collections.abc import Mapping, Sequence
from typing import Any

from archwright.core.errors import InputError
from archwright.engine.arguments import engine_arguments, flatten, options_in, words_for
from archwright.engine.quantizing import PlainLayer, options_for
from archwright.engine.request import ModelRequest
from archwright.engine.settings import choose_settings
from archwright.engine.speed_rules import LayerKind, speed_rules
from archwright.gpu.catalog import dotted
from archwright.gpu.target import Target
from archwright.smoke.settings import SmokeSettings

_DEPTH = 2
_LAYERS: dict[LayerKind, tuple[str, ...]] = {
    "linear": ("model.layers.{}.self_attn.qkv_proj", "model.layers.{}.self_attn.o_proj"),
    "experts": ("model.layers.{}.mlp.experts",),
    "head": ("lm_head",),
}
"""What --fast can quantise in a small model with experts, under vLLM's names."""


def _fast_options(release: str, formats: Mapping[LayerKind, str]) -> dict[str, Any]:
    known = speed_rules(release).formats
    if unknown := sorted({*formats.values()} - known.keys()):
        raise InputError(f"smoke.toml names {unknown[0]!r}, which is not a format of --fast")
    way = {
        PlainLayer(name=name.format(number), kind=kind, size=0): known[format_name]
        for kind, format_name in formats.items()
        for name in _LAYERS[kind]
        for number in range(_DEPTH)
    }
    return options_for(way, unquantized=True) if way else {}


def small_arguments(
    release: str,
    target: Target,
    settings: SmokeSettings,
    name: str,
    options: Mapping[str, Any] | None,
) -> tuple[str, ...]:
    """vLLM's arguments for a small model: its pins, and whatever else `serve` would pass.

    `options` win over the pins. With None, there are no pins.
    """
    model, own = settings.models[name], tuple[str, ...]()
    if options is not None:
        pins = model.pins | model.pins_on.get(dotted(target.gpu.capability), {})
        own = (
            *words_for(_fast_options(release, model.fast) | pins | {**options}),
            *settings.arguments,
        )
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
    expected = dict(settings.models[model].kernels)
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
