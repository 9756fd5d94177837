"""Turns a trace and the engine's log into the figures and lists of a report."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from archwright.binary.demangle import demangle, qualified_name
from archwright.core.text import counted, listed
from archwright.engine.quantizing import PlainLayer
from archwright.environment.probing import Events
from archwright.rehearse.device.trace import Trace
from archwright.rehearse.probes import events
from archwright.rehearse.report import Compile, KernelUse, short_module_name
from archwright.rehearse.verdict import Judgement

_CPU_SECONDS = {"Triton": 1.5, "DeepGEMM": 8.0, "CuTe DSL": 3.0, "Humming": 8.0}
"""About what one kernel takes to compile."""
_LOADERS = {
    "DeepGEMM": re.compile(r"_C_extension\.|_C\.cpython|deep_gemm"),
    "CuTe DSL": re.compile("generated code|libcute_dsl"),
    "Humming": re.compile("humming"),
}
"""The libraries that load what these compilers made."""
_TRITON = ("cuda_utils", "libtorch_python")
_BACKEND_ROW = re.compile(r"(\w+) *\| +\d+ *\| (\S.*?) *\| \S")
_BACKEND_LINES = {
    "attention": r"Using (?:AttentionBackendEnum\.)?(\w+) attention backend",
    "vision attention": r"Using (?:backend )?AttentionBackendEnum\.(\w+) for (?:vit|MMEncoder)",
    "moe": r"Using '?([\w ]+?)'? (?:\w+ )?Mo[Ee] backend",
    "linear": r"(?:Selected|Using) (\w+Kernel) for",
    "sampler": r"Using (FlashInfer) for top-p",
}


def _last_number(pattern: str, output: str) -> float | None:
    found = re.findall(pattern, output)
    return float(found[-1].replace(",", "")) if found else None


def ranks_in(seen: Events) -> int:
    return max((ranks.count for ranks in seen.of(events.RankCount)), default=1)


def memory_in(seen: Events, output: str) -> dict[str, Any]:
    """The report's figures of memory. Those of the KV cache are the ones that vLLM logs."""
    loaded = [weights.size for weights in seen.of(events.WeightsLoaded)]
    weights = max(loaded or [each.needed for each in seen.of(events.WeightsTooLarge)], default=0)
    tokens = _last_number(r"KV cache size: ([\d,]+) tokens", output)
    longest = _last_number(r"estimated maximum model length is (\d+)", output)
    if context := seen.first(events.ContextLimits):
        longest = max(context.served, min(context.model, tokens or 0))
    size = r"(?:Available KV cache memory: |KV cache blocks \()([\d.]+) GiB"
    return {
        "weights_gib": round(weights / 2**30, 3) if weights else None,
        "kv_cache_gib": _last_number(size, output),
        "kv_cache_tokens": int(tokens) if tokens else None,
        "longest_context": int(longest) if longest else None,
        "most_sequences": min((s.fit for s in seen.of(events.TooManySequences)), default=None),
    }


def plain_layers_in(seen: Events) -> tuple[PlainLayer, ...]:
    found = {layer[0]: layer for each in seen.of(events.PlainLayers) for layer in each.layers}
    return tuple(PlainLayer(name=n, kind=k, size=s, tied=t) for n, k, s, t in found.values())


def backends_in(output: str) -> dict[str, str]:
    """From the table that vLLM logs, and where that is silent from its older messages."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for kind, backend in _BACKEND_ROW.findall(output):
        found[kind].append(backend.partition(" [")[0])
    for kind, pattern in _BACKEND_LINES.items():
        found[kind] = found[kind] or re.findall(pattern, output)
    return {kind: listed(names) for kind, names in found.items() if names}


def kernels_in(trace: Trace, judged: Judgement) -> tuple[KernelUse, ...]:
    """One for each name in each library, the failing ones first."""
    launches: Counter[tuple[str, str]] = Counter()
    uses = {}
    for used in trace.kernels:
        key = (used.facts.name, used.module.owner)
        fault = used.fault.refusal.reason if used.fault and used.fault in judged.faults else None
        launches[key] += used.launches
        if fault or (used.launches and key not in uses):
            uses[key] = (used.module.state, fault)
    found = [
        KernelUse(
            name=demangle(symbol),
            symbol=symbol,
            library="Triton" if owner.startswith(_TRITON) else owner,
            code=state,
            launches=launches[symbol, owner],
            fault=fault,
        )
        for (symbol, owner), (state, fault) in uses.items()
    ]
    if large := judged.too_large:
        name, fault = large.name, large.message
        found.append(
            KernelUse(name=name, symbol=name, library="Triton", code=None, launches=0, fault=fault)
        )
    return tuple(sorted(found, key=lambda use: (not use.fault, use.library, use.name)))


def other_compiles(trace: Trace, seen: Events) -> tuple[Compile, ...]:
    """What the engine compiles without FlashInfer."""
    # Some are compiled and never loaded, and torch.compile loads its cached ones by itself.
    loaded = sum(count for owner, count in trace.modules.items() if owner.startswith(_TRITON))
    compiled = Counter(kernel.compiled for kernel in seen.of(events.TritonKernel))
    counts = {"Triton": max(loaded, compiled[True]) + compiled[False]}
    for compiler, loader in _LOADERS.items():
        counts[compiler] = sum(n for owner, n in trace.modules.items() if loader.match(owner))
    return tuple(
        Compile(
            compiler=compiler,
            name=counted(count, "kernel"),
            files=count,
            cpu_seconds=round(count * _CPU_SECONDS[compiler]),
        )
        for compiler, count in counts.items()
        if count
    )


def unchecked_in(
    trace: Trace, seen: Events, compiles: Collection[Compile], compile_all: bool
) -> Iterator[str]:
    if skipped := [short_module_name(each.name) for each in compiles if not each.checked]:
        yield f"The kernels of FlashInfer's {listed(skipped, 4)}."
    if not compile_all and any(each.compiler == "DeepGEMM" for each in compiles):
        yield "DeepGEMM's warm-up, which compiles more shapes; --compile-all includes it."
    if seen.first(events.WarmUpSkipped):
        yield "vLLM's warm-up, which compiles variants not launched here; --compile-all has it."
    if trace.libraries:
        yield f"The kernels inside {listed(sorted(trace.libraries))}."
    if jit := {used.facts.name for used in trace.kernels if used.module.state == "jit"}:
        yield f"The driver's compile of {counted(len(jit), 'kernel')} from PTX."
    hollow = [
        qualified_name(used.facts.name)
        for used in trace.kernels
        if used.launches and used.facts.is_empty and not used.module.owner.startswith(_TRITON)
    ]
    if hollow:
        yield f"Whether {listed(hollow, 3)} is meant to do nothing: its body is empty on this GPU."
    if any(each.processor_made_up for each in seen.of(events.NoTokenizer)):
        yield "The model's own processor: a default one stood in, so images may take more memory."
    if ranks_in(seen) > 1:
        yield "The links between ranks, and kernels that need direct access to another GPU."
