"""Decides what a rehearsal showed. Where the stand-ins may be the cause, it shows nothing."""

import re
from dataclasses import dataclass
from typing import Any

from archwright.binary.demangle import qualified_name
from archwright.check.diagnose import diagnose_text
from archwright.core.text import counted, listed
from archwright.rehearse.report import Verdict
from archwright.rehearse.trace import Fault, Trace

_TOO_LITTLE_MEMORY = re.compile(
    r"CUDA out of memory|CUDA error: out of memory|No available memory for the cache"
    r"|KV cache is needed, which is larger|not enough GPU memory|Free memory on device .* less than"
    r"|exceeds available Mamba cache|CUDA_ERROR_OUT_OF_MEMORY"
)
_NEEDS_MORE_THAN_WE_HAVE = re.compile(
    r"Artifact not found locally|FLASHINFER_NO_DOWNLOAD|OfflineMode|LocalEntryNotFound"
    r"|couldn't connect to|appear to have a file named|No space left on device|^MemoryError"
    r"|Cannot allocate memory|Killed signal|StuckError|NotCompiled|virtual GPU"
)
_BUILD = "Build a wheel that has code for this GPU: `archwright build --arch {gpu}`."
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


def judge(trace: Trace, gpu: str, output: str, stopped: str) -> Judgement:
    """`stopped` says how the engine's process ended, for when it did not say so itself."""
    error = trace.first("error")
    faults = tuple(fault for fault in trace.faults if _counts(fault, error))
    # Another backend may need no download.
    downloads = tuple(map(tuple, trace.events["not-downloaded"]))
    if size := trace.first("too-large"):
        return _too_large(size)
    if faults:
        places = [(*fault.stack, fault.kernel) for fault in faults]
        if error and not trace.shortfall:
            places.append(_place_of(error))
        first = faults[0]
        alike = [qualified_name(f.kernel) for f in faults if f.refusal.code == first.refusal.code]
        subject = listed(alike, 3) + (f" ({counted(len(alike), 'kernel')})" if alike[1:] else "")
        fix = _FIXES.get(first.refusal.code, "Choose another backend for these layers.")
        text = f"{subject}: {first.refusal.reason}"
        return Judgement("fails", text, fix.format(gpu=gpu), faults, (*places, *downloads))
    if trace.shortfall:
        return Judgement("unknown", trace.shortfall, failed_in=downloads)
    if error:
        return _judge_error(trace, error, output)
    if not trace.first("finished"):
        stage = f" while {trace.events['stage'][-1]}" if trace.events["stage"] else ""
        return Judgement("unknown", f"the engine {stopped}{stage}")
    if not any(kernel.launches for kernel in trace.kernels):
        return Judgement("unknown", "the engine launched no kernel on the virtual GPU")
    return Judgement("runs")


def _counts(fault: Fault, error: dict[str, Any] | None) -> bool:
    """An autotuner expects some launches to be refused, and a refused request may be survived."""
    if fault.refusal.code in _FIXES:
        return True
    if any("autotuner" in place for place in fault.stack):
        return False
    return fault.fatal or bool(error and fault.stack[:1] == error["stack"][:1])


def _place_of(error: dict[str, Any]) -> tuple[str, ...]:
    return (*error["stack"], error["message"][:300])


def _too_large(size: dict[str, int]) -> Judgement:
    needed, room = size["needed"] / 2**30, size["room"] / 2**30
    return Judgement(
        "does-not-fit",
        f"the weights take {needed:,.1f} GiB of each GPU, which has room for {room:,.1f}",
        "Take a smaller or more heavily quantized checkpoint, or more GPUs.",
    )


def _judge_error(trace: Trace, error: dict[str, Any], output: str) -> Judgement:
    whole = f"{error['type']}: {error['message']}".strip()
    text = " ".join(whole.split())[:500]
    if _NEEDS_MORE_THAN_WE_HAVE.search(whole):
        return Judgement("unknown", f"the rehearsal cannot go on: {text}")
    places = (_place_of(error),)
    if _TOO_LITTLE_MEMORY.search(whole):
        fix = "Serve a shorter context with `--max-model-len`, or take a smaller checkpoint."
        return Judgement("does-not-fit", text, fix, failed_in=places)
    innermost = error["stack"][0] if error["stack"] else ""
    doubts = {
        "it follows from a value that no kernel computed": error["after_reading"],
        "it arose in a FlashInfer module that was not compiled": innermost.startswith("flashinfer/")
        and any(not module["checked"] for module in trace.events["flashinfer"]),
        "it may follow from the made-up tokenizer and processor": trace.first("made-up")
        and any(re.search("process(or|ing)|tokeniz", place) for place in error["stack"][:6])
        and not any("after_loading" in place for place in error["stack"]),
        "the rehearsal does not know this release's interface": not error["stack"],
    }
    diagnosis = diagnose_text(output)
    if doubt := next((reason for reason, applies in doubts.items() if applies), None):
        return Judgement("unknown", f"the engine stopped, but {doubt}: {text}")
    for kernel in trace.events["too-large-kernel"]:
        if kernel["message"] == error["message"]:
            text = f"{kernel['name']}: {text}"
            break
    return Judgement("fails", text, diagnosis.fix if diagnosis.rule else None, failed_in=places)
