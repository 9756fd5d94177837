"""Shows a rehearsal on one screen."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from archwright.binary.demangle import qualified_name
from archwright.cli.output import duration, say
from archwright.core.secrets import mask
from archwright.core.text import counted, format_size, listed
from archwright.rehearse.report import Rehearsal, short_module_name

_HEADLINES = {
    "runs": "RUNS: its kernels resolve, compile and fit. No number was computed.",
    "fails": "FAILS",
    "does-not-fit": "DOES NOT FIT",
    "unknown": "UNKNOWN: the rehearsal proves nothing either way.",
}


def show_rehearsal(result: Rehearsal, command: Sequence[str]) -> None:
    """`command` repeats this rehearsal, and ends with the user's arguments for vLLM."""
    count = f"{result.ranks} x " if result.ranks > 1 else "a "
    say(
        f"{result.model} on {count}virtual {result.gpu_name}, driver {result.driver}, "
        f"with vLLM {result.engine} ({result.on})"
    )
    say(_HEADLINES[result.verdict])
    say()
    for label, lines in _rows(result, command):
        for place, line in enumerate(filter(None, lines)):
            say(f"{'' if place else label:<12}{line}")


def _rows(result: Rehearsal, command: Sequence[str]) -> Iterator[tuple[str, Sequence[str | None]]]:
    yield "Error", [result.error]
    yield "Fix", [result.fix]
    if result.works_with:
        yield "Passes", [mask(shlex.join([*command, *result.works_with]))]
    failed = [each for each in result.tried if each.verdict != "runs"]
    yield "Also tried", [f"{shlex.join(each.arguments)}: {each.verdict}" for each in failed]
    yield "Settings", [mask(shlex.join(result.arguments)) or "vLLM's defaults"]
    yield "Backends", ["; ".join(f"{kind} {name}" for kind, name in result.backends.items())]
    if result.tensors_checked:
        yield "Checkpoint", [f"{result.tensors_checked:,} tensors passed vLLM's own loader"]
    yield "Memory", [_memory(result)]
    yield "Predicted", prediction_lines(result)
    yield "Kernels", _kernels(result)
    yield "Compiles", _compiles(result)
    yield "Unchecked", result.unchecked
    yield "Log", [None if result.ok else result.log]


def _memory(result: Rehearsal) -> str:
    parts = [
        result.weights_gib and f"weights {result.weights_gib:.2f} GiB",
        result.kv_cache_gib and f"KV cache {result.kv_cache_gib:.2f} GiB",
        result.kv_cache_tokens and f"{result.kv_cache_tokens:,} tokens",
        result.longest_context and f"longest context {result.longest_context:,}",
    ]
    return ", ".join(part for part in parts if part)


def prediction_lines(result: Rehearsal) -> list[str]:
    """Nothing for a model that is known not to start."""
    if not (found := result.prediction) or result.verdict in ("fails", "does-not-fit"):
        return []
    subject = f"for one request at a depth of {found.depth:,}"
    sizes = ((name.replace("kv_cache", "KV cache"), size) for name, size in found.reads.items())
    parts = ", ".join(f"{name} {format_size(size)}" for name, size in sizes)
    reads = f"{format_size(result.bytes_per_token or 0)} read for each token"
    if not (rate := result.decode_tokens_per_second):
        return [f"{reads}, {subject}: {parts}", *found.notes]
    band = f"{found.low:g} to {found.high:g}"
    return [f"{rate:g} tokens a second ({band}) {subject}", f"{reads}: {parts}", *found.notes]


def _kernels(result: Rehearsal) -> list[str]:
    if not result.kernels:
        return []
    states = Counter("failing" if use.fault else use.code for use in result.kernels)
    launches = sum(use.launches for use in result.kernels)
    lines = [f"{', '.join(f'{n} {state}' for state, n in states.items())}; {launches:,} launches"]
    if failing := [qualified_name(use.symbol) for use in result.kernels if use.fault]:
        lines.append(f"failing: {listed(failing, 8)}")
    return lines


def _compiles(result: Rehearsal) -> list[str]:
    if not result.compiles:
        return []
    total = sum(each.cpu_seconds for each in result.compiles)
    files: Counter[str] = Counter()
    for each in result.compiles:
        if each.compiler == "FlashInfer":
            files[short_module_name(each.name)] += each.files
    modules = [f"{name} ({counted(count, 'file')})" for name, count in files.most_common()]
    others = [f"{c.compiler} ({c.name})" for c in result.compiles if c.compiler != "FlashInfer"]
    return [
        f"about {duration(total)} of CPU at a first start, by estimate: {', '.join(others)}",
        f"FlashInfer's {listed(modules, 5)}" if modules else "",
    ]
