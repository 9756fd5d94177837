"""Decides what a rehearsal showed. Where the stand-ins may be the cause, it shows nothing."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from archwright.binary.demangle import qualified_name
from archwright.check.diagnose import diagnose_text
from archwright.core.text import counted, listed
from archwright.environment.probing import Events
from archwright.rehearse.device.trace import Fault, Trace
from archwright.rehearse.probes import events
from archwright.rehearse.probes.events import EngineError
from archwright.rehearse.report import Compile, Verdict, short_module_name

# An error is known by its classes and error numbers, or by the function that raised it.
_MEMORY_CHECKS = re.compile(
    r"vllm/.*:(request_memory|_?check_enough_kv_cache_memory|_auto_fit_max_model_len)"
)
_OF_THIS_MACHINE = {
    *("OfflineModeIsEnabled", "LocalEntryNotFoundError", "ConnectionError"),
    *("ENOSPC", "EDQUOT", "ENOMEM", "MemoryError", "StuckError"),
}
_FETCHES = re.compile(r"flashinfer/jit/cubin_loader\.py:.*|transformers/utils/hub\.py:cached_.*")
_BUILD = "Build a wheel that has code for this GPU: `{build}`."
_FIXES = {
    "ptx-refused": f"{_BUILD} A newer driver cures it too.",
    "no-code": _BUILD,
    "trap": "Choose another backend. This kernel's source may leave this GPU out.",
}


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    error: str | None = None
    fix: str | None = None
    faults: tuple[Fault, ...] = ()
    failed_in: tuple[tuple[str, ...], ...] = ()
    too_large: events.KernelTooLarge | None = None


def judge(
    trace: Trace,
    seen: Events,
    modules: Collection[Compile] = (),
    *,
    stopped: str = "ended",
    build: str = "archwright build",
    output: str = "",
) -> Judgement:
    """`stopped` says how the engine's process ended, for when it did not say so itself.

    `build` is the command that makes a wheel for this GPU, and `output` is the engine's log.
    """
    error = seen.first(EngineError)
    faults = tuple(fault for fault in trace.faults if _counts(fault, error))
    # Another backend may need no download.
    downloads = tuple(failure.stack for failure in seen.of(events.DownloadFailed))
    skipped = [short_module_name(module.name) for module in seen.of(events.ModulePassedOver)]
    if size := seen.first(events.WeightsTooLarge):
        return _too_large(size)
    if flaw := seen.first(events.CheckpointFault):
        return Judgement("fails", flaw.text, flaw.fix, failed_in=(flaw.places,) * bool(flaw.places))
    if faults:
        places = [(*fault.stack, fault.kernel) for fault in faults]
        if error and not trace.shortfall:
            places.append(_place_of(error))
        first = faults[0]
        alike = [qualified_name(f.kernel) for f in faults if f.refusal.code == first.refusal.code]
        subject = listed(alike, 3) + (f" ({counted(len(alike), 'kernel')})" if alike[1:] else "")
        fix = _FIXES.get(first.refusal.code, "Choose another backend for these layers.")
        text = f"{subject}: {first.refusal.reason}"
        return Judgement("fails", text, fix.format(build=build), faults, (*places, *downloads))
    if trace.shortfall:
        return Judgement("unknown", trace.shortfall, failed_in=downloads)
    if skipped:
        text = f"FlashInfer's {listed(skipped, 3)} would take too long to compile on this machine"
        return Judgement(
            "unknown", text, "Wait for it with --compile-all, or choose another backend."
        )
    if error:
        return _judge_error(trace, seen, error, output)
    if not seen.first(events.Finished):
        return Judgement("unknown", f"the engine {stopped}{during(seen)}")
    if broken := [short_module_name(module.name) for module in modules if not module.checked]:
        return Judgement("unknown", f"a part of FlashInfer's {listed(broken, 3)} did not compile")
    if not any(kernel.launches for kernel in trace.kernels):
        return Judgement("unknown", "the engine launched no kernel on the virtual GPU")
    return Judgement("runs")


def during(seen: Events) -> str:
    """The words that end a sentence with the engine's latest stage."""
    return "".join(f" while {stage.name}" for stage in seen.of(events.Stage)[-1:])


def _counts(fault: Fault, error: EngineError | None) -> bool:
    """An autotuner expects some launches to be refused, and a refused request may be survived."""
    if fault.refusal.code in _FIXES:
        return True
    if any("autotuner" in place for place in fault.stack):
        return False
    return fault.fatal or bool(error and tuple(fault.stack[:1]) == error.stack[:1])


def _place_of(error: EngineError) -> tuple[str, ...]:
    return (*error.stack, error.message[:300])


def _too_large(size: events.WeightsTooLarge) -> Judgement:
    needed, room = size.needed / 2**30, size.room / 2**30
    return Judgement(
        "does-not-fit",
        f"the weights take {needed:,.1f} GiB of each GPU, which has room for {room:,.1f}",
        "Take a smaller or more heavily quantized checkpoint, or more GPUs.",
    )


def _judge_error(trace: Trace, seen: Events, error: EngineError, output: str) -> Judgement:
    text = " ".join(f"{error.type}: {error.message}".split())[:500]
    innermost, places = "".join(error.stack[:1]), (_place_of(error),)
    if _OF_THIS_MACHINE.intersection(error.kinds) or _FETCHES.fullmatch(innermost):
        return Judgement("unknown", f"the rehearsal cannot go on: {text}")
    if sequences := seen.first(events.TooManySequences):
        fix = f"Serve fewer requests at once, with `--max-num-seqs {sequences.fit}` or less."
        return Judgement("does-not-fit", text, fix, failed_in=places)
    refused = trace.out_of_memory or "OutOfMemoryError" in error.kinds
    if (refused and not error.after_reading) or _MEMORY_CHECKS.fullmatch(innermost):
        fix = "Serve a shorter context with `--max-model-len`, or take a smaller checkpoint."
        return Judgement("does-not-fit", text, fix, failed_in=places)
    if "OutOfResources" in error.kinds and (large := seen.of(events.KernelTooLarge)):
        text, too_large = f"{large[-1].name}: {text}", large[-1]
    else:
        too_large = None
    doubts = {
        "it follows from a value that no kernel computed": error.after_reading,
        "it may follow from the made-up tokenizer and processor": seen.first(events.NoTokenizer)
        and any(re.search("process(or|ing)|tokeniz", place) for place in error.stack[:6])
        and not any("after_loading" in place for place in error.stack),
        "the rehearsal does not know this release's interface": not error.stack,
    }
    if doubt := next((reason for reason, applies in doubts.items() if applies), None):
        return Judgement("unknown", f"the engine stopped, but {doubt}: {text}")
    diagnosis = diagnose_text(output)
    fix_found = diagnosis.fix if diagnosis.rule else None
    return Judgement("fails", text, fix_found, failed_in=places, too_large=too_large)
