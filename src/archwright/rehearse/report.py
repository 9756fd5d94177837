"""The result of a rehearsal, which is also its JSON."""

import re
from typing import Any, Literal

from archwright.binary.placement import State
from archwright.core.models import Model
from archwright.engine.quantizing import PlainLayer
from archwright.rehearse.prediction import Prediction
from archwright.rehearse.probes.events import Phase

Verdict = Literal["runs", "fails", "does-not-fit", "unknown"]


class KernelUse(Model):
    name: str
    """Demangled where that is possible."""
    symbol: str
    library: str
    code: State | None
    """None for a kernel that its compiler refused to load."""
    launches: int
    fault: str | None = None
    """Why it cannot work on this GPU."""


class Compile(Model):
    """Something that a first start compiles on the real machine."""

    compiler: str
    name: str
    """FlashInfer's module, or how many kernels."""
    files: int
    cpu_seconds: int
    """An estimate."""
    checked: bool = True
    """Whether the rehearsal compiled it, and judged its kernels."""
    library: str | None = None
    """Where the rehearsal keeps the FlashInfer module that it compiled, if a server may use it."""


def short_module_name(name: str) -> str:
    """A FlashInfer module's name without the types and sizes at its end."""
    return re.split(r"_(?:dtype|q|input|bf16|fp?16)_", name)[0]


class Attempt(Model):
    arguments: tuple[str, ...]
    """The settings that were changed."""
    verdict: Verdict
    error: str | None


class Rehearsal(Model):
    format: int = 1
    verdict: Verdict
    error: str | None = None
    fix: str | None = None
    failed_while: Phase | None = None
    """How far the engine came, unless it runs. While `configuring`, no model code has run."""
    model: str
    gpu: str
    gpu_name: str
    ranks: int = 1
    driver: int
    engine: str
    """vLLM's version."""
    on: str
    """The engine's CPU, and the emulator if there was one."""
    arguments: tuple[str, ...] = ()
    """All that `vllm serve` was given."""
    stages: tuple[str, ...] = ()
    """Those that began, in order."""
    tensors_checked: int | None = None
    """How many of the model's tensors vLLM's real loader took without a fault."""
    checkpoint_fault: bool = False
    """Whether it fails because of the checkpoint's tensors, which no other wheel would cure."""
    weights_gib: float | None = None
    """For each rank."""
    kv_cache_gib: float | None = None
    kv_cache_tokens: int | None = None
    longest_context: int | None = None
    most_sequences: int | None = None
    """The largest `--max-num-seqs` that fits, if the given one does not."""
    bytes_per_token: int | None = None
    """What each rank reads to decode one token, without a draft."""
    decode_tokens_per_second: float | None = None
    """A prediction for one request, without a draft."""
    prediction: Prediction | None = None
    backends: dict[str, str] = {}  # noqa: RUF012 (pydantic copies it)
    kernels: tuple[KernelUse, ...] = ()
    compiles: tuple[Compile, ...] = ()
    unchecked: tuple[str, ...] = ()
    works_with: tuple[str, ...] | None = None
    """After a failure: arguments that, put after the others, gave the verdict `runs`."""
    tried: tuple[Attempt, ...] = ()
    log: str
    cpu_seconds: float
    peak_bytes: int
    cached: bool = False
    failed_in: tuple[tuple[str, ...], ...] = ()
    """For each fault, the engine's innermost Python frames, and then the kernel or the error."""
    choices: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    """The engine's options that choose a backend, with their values if it lists them."""
    cache_files: dict[str, str] = {}  # noqa: RUF012
    """With `compile_all`: the Triton and DeepGEMM files that were used, by variable and path."""
    layers: tuple[PlainLayer, ...] = ()
    """The layers that --fast could still quantise."""

    @property
    def ok(self) -> bool:
        return self.verdict == "runs"

    @property
    def lacks_code(self) -> bool:
        """Whether a kernel failed because the wheel has no code that this GPU and driver run."""
        return any(kernel.code in ("refused", "absent") for kernel in self.kernels)

    def to_json(self) -> dict[str, Any]:
        internal = {"failed_in", "choices", "cache_files", "layers"}
        return {"ok": self.ok, **self.model_dump(mode="json", exclude=internal)}
