"""Sizes vLLM's share of a memory that the GPU has in common with Linux and other programs."""

from collections.abc import Mapping
from typing import Any

from archwright.core.errors import ArchwrightError, InputError
from archwright.core.text import format_size
from archwright.environment.hook import memory
from archwright.gpu.hardware import Hardware
from archwright.gpu.target import Target

SHARE = "gpu-memory-utilization"


def default_share(hardware: Hardware) -> float:
    total, available = hardware.card.memory_mib << 20, hardware.available_bytes
    if share := memory.memory_share(total, available, _reserve(total)):
        return share
    raise ArchwrightError(
        f"only about {format_size(max(available, 0))} of {format_size(total)} of memory are "
        f"available, and {format_size(memory.margin(total, _reserve(total)))} must stay free",
        fix="Stop other programs or servers first.",
    )


def reason_for_share(hardware: Hardware) -> str:
    reason = f"{hardware.gpu.name} shares its memory with Linux, and vLLM would take all of it."
    if default_share(hardware) < memory.LARGEST_SHARE:
        reason += f" About {format_size(hardware.available_bytes)} are available."
    return reason


def largest_share(hardware: Hardware) -> float:
    """The most that vLLM can take without the guard stopping it."""
    total = hardware.card.memory_mib << 20
    return (
        max(0, hardware.available_bytes - memory.margin(total, _reserve(total)))
        * 100
        // total
        / 100
    )


def require_memory(options: Mapping[str, Any], target: Target) -> None:
    """Refuse a start that this machine has no memory for, which vLLM itself does not check."""
    if target.used is None or not target.memory:
        return
    try:
        share = float(options[SHARE]) if SHARE in options else default_share(target.hardware)
    except (TypeError, ValueError):
        raise InputError(f"--{SHARE} must be a number such as 0.5") from None
    room = target.memory - target.used - _reserve(target.memory)
    if share * target.memory > room:
        raise ArchwrightError(
            f"--{SHARE} {share} is {format_size(share * target.memory)}, and only "
            f"{format_size(max(room, 0))} can be taken without freezing this machine",
            fix=f"Leave it out, lower it to {largest_share(target.hardware)}, or stop other "
            "programs. To try anyway, pass --force.",
        )


def _reserve(total: int) -> int:
    try:
        chosen = memory.chosen_reserve()
    except ValueError as error:
        raise InputError(str(error)) from None
    return memory.default_reserve(total) if chosen is None else chosen
