"""The events of a rehearsal, as the engine's processes report them and archwright reads them."""

from dataclasses import dataclass
from typing import Literal

from ...environment.probes.channel import ProbeEvent

COMPILE_ALL_VARIABLE = "ARCHWRIGHT_COMPILE_ALL"

Phase = Literal["configuring", "loading", "starting", "serving"]
ORDERS_FILE, VALUES_FILE = ".archwright-orders", ".archwright-values"
"""Beside a checkpoint's outline: how to load it, and the values of its tiny tensors."""


@dataclass(frozen=True)
class Stage(ProbeEvent):
    name: str
    phase: Phase


@dataclass(frozen=True)
class Note(ProbeEvent):
    """A line of progress for the user."""

    text: str


@dataclass(frozen=True)
class Shortfall(ProbeEvent):
    """The rehearsal cannot imitate something, so nothing after it is trusted."""

    reason: str


@dataclass(frozen=True)
class Finished(ProbeEvent):
    """Every request was served."""


@dataclass(frozen=True)
class EngineError(ProbeEvent):
    """An exception, described by the first of its causes."""

    type: str
    message: str
    stack: tuple[str, ...]
    """The engine's Python frames as `file:function`, innermost first."""
    kinds: tuple[str, ...] = ()
    """The names of the classes and error numbers of the exception and of all its causes."""
    after_reading: bool = False
    """Whether the code that raised it had just read a value from the GPU."""


@dataclass(frozen=True)
class EngineOptions(ProbeEvent):
    choices: dict[str, tuple[str, ...]]
    """Each option of `vllm serve`, with its values if it lists them."""


@dataclass(frozen=True)
class BadArguments(ProbeEvent):
    reason: str


@dataclass(frozen=True)
class RankCount(ProbeEvent):
    count: int


@dataclass(frozen=True)
class ContextLimits(ProbeEvent):
    served: int
    model: int


@dataclass(frozen=True)
class NoTokenizer(ProbeEvent):
    """The model's folder has none."""

    processor_made_up: bool


@dataclass(frozen=True)
class WeightsLoaded(ProbeEvent):
    size: int


@dataclass(frozen=True)
class CheckpointLoaded(ProbeEvent):
    """vLLM's real loader has taken a checkpoint, and no fault was found."""

    tensors: int
    is_draft: bool


@dataclass(frozen=True)
class CheckpointFault(ProbeEvent):
    text: str
    fix: str
    places: tuple[str, ...] = ()
    """Words that name the part in alternatives.toml whose settings may cure it."""


@dataclass(frozen=True)
class CheckpointGap(ProbeEvent):
    """A sentence on what was not checked."""

    text: str


@dataclass(frozen=True)
class TokenReads(ProbeEvent):
    """The bytes that one rank reads to decode a token, by part of the model."""

    stage: int
    """Its place in the pipeline."""
    parts: dict[str, int]


@dataclass(frozen=True)
class WeightsTooLarge(ProbeEvent):
    needed: int
    room: int


@dataclass(frozen=True)
class TooManySequences(ProbeEvent):
    """The cache has fewer Mamba states than `--max-num-seqs`."""

    fit: int


@dataclass(frozen=True)
class DownloadFailed(ProbeEvent):
    """FlashInfer could not fetch a prebuilt kernel."""

    stack: tuple[str, ...]


@dataclass(frozen=True)
class TritonKernel(ProbeEvent):
    name: str
    variant: str
    """Its hash, or the configuration of one that a real autotuner would compile as well."""
    compiled: bool = True


@dataclass(frozen=True)
class TritonFolder(ProbeEvent):
    """Triton has used this entry of its cache."""

    path: str


@dataclass(frozen=True)
class WarmUpSkipped(ProbeEvent):
    """vLLM would have compiled the variants of its kernels that no request has reached."""


@dataclass(frozen=True)
class KernelTooLarge(ProbeEvent):
    """Triton refused to load a kernel."""

    name: str
    message: str


@dataclass(frozen=True)
class ModuleSought(ProbeEvent):
    """FlashInfer lacks a module. The answer is the path of a prebuilt library, or None."""

    name: str


@dataclass(frozen=True)
class ModuleWanted(ProbeEvent):
    """FlashInfer waits for the library of a ninja file. The answer is a `BuildOutcome`."""

    ninja: str


@dataclass(frozen=True)
class ModulePassedOver(ProbeEvent):
    """archwright did not compile a module, or a part of one, since it would take too long."""

    name: str


BuildOutcome = tuple[Literal["built", "passed-over", "failed"], str]
"""The second item is the compiler's output after a failure."""


@dataclass(frozen=True)
class PlainLayers(ProbeEvent):
    """The name, kind, bytes for each token and tying of each layer that is still in 16 bits."""

    layers: tuple[tuple[str, Literal["linear", "experts", "head"], int, bool], ...]
