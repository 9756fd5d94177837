"""Loads hardware.toml: each card's memory and multiprocessors, and what a block may use."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from archwright.core.errors import InputError
from archwright.core.models import Model, read_model
from archwright.gpu.catalog import Gpu, dotted, find_gpu

RESERVED_SHARED_BYTES = 1024
"""What CUDA keeps of each block's shared memory."""
DEFAULT_SHARED_BYTES = 48 << 10
"""What a block may use without opting in to more."""
BLOCK_THREADS = 1024
REGISTERS = 1 << 16
"""Of a block, and of a multiprocessor."""
BLOCK_LIMITS = (1024, 1024, 64)
GRID_LIMITS = (2**31 - 1, 65535, 65535)


class Limits(Model):
    """Of one multiprocessor."""

    shared_kib: int
    threads: int
    blocks: int
    cluster: int
    """The most blocks in a cluster."""

    @property
    def block_shared_bytes(self) -> int:
        return (self.shared_kib << 10) - RESERVED_SHARED_BYTES


class DecodeFit(Model):
    """The constants that turn the bytes of a decode step into its time."""

    gb_per_second: float
    step_ms: float
    error: float
    """The band around a predicted rate, as a share of it."""
    least_gb: float
    """The smallest step that was compared with a measurement."""

    def tokens_per_second(self, step_bytes: int) -> float:
        return 1 / (step_bytes / 1e9 / self.gb_per_second + self.step_ms / 1e3)


class Card(Model):
    name: str
    """As the driver gives it."""
    memory_mib: int
    multiprocessors: int
    l2_mib: int
    bus_bits: int
    system_mib: int = 0
    decode: DecodeFit | None = None


class _Tables(Model):
    format: int = 1
    limits: dict[str, Limits]
    cards: dict[str, Card]


@dataclass(frozen=True)
class Hardware:
    id: str
    gpu: Gpu
    card: Card
    limits: Limits

    @property
    def available_bytes(self) -> int:
        """The memory that Linux and other programs leave."""
        return (self.card.memory_mib - self.card.system_mib) << 20


@cache
def _tables() -> _Tables:
    return read_model(_Tables, Path(__file__).with_name("hardware.toml"))


def find_hardware(name: str, memory: int | None = None) -> Hardware:
    """The card that `name` means, such as `spark` or `RTX 5080`; `memory` is in bytes."""
    gpu, tables = find_gpu(name), _tables()
    typed = re.sub(r"[\s_-]", "", name.lower())
    named = [id for id in tables.cards if id in typed and find_gpu(id) == gpu]
    id = max(named, key=len, default=gpu.id)
    if id not in tables.cards:
        # A card that we do not list is taken for its nearest relative, once its memory is known.
        alike = [each for each in tables.cards if find_gpu(each).capability == gpu.capability]
        if not alike or not (memory or re.fullmatch(r"(sm)?[\d.]+[af]?", typed)):
            size = ", or give this one's --gpu-memory" if alike else ""
            fix = f"Use one of {', '.join(tables.cards)}{size}."
            raise InputError(f"there is no virtual {name.strip()}", fix=fix)
        id = alike[0]
    card = tables.cards[id]
    if memory:
        card = card.model_copy(update={"memory_mib": memory >> 20})
    return Hardware(id, gpu, card, tables.limits[dotted(gpu.capability)])
