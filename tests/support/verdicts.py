"""Stands in for the engine's run, so that what follows from each verdict can be tested quickly."""

from archwright.rehearse import Rehearsal
from archwright.rehearse.report import KernelUse

REFUSED = KernelUse(name="k", symbol="k", library="a.so", code="refused", launches=1, fault="PTX")
IN_EXPERTS = (("vllm/model_executor/layers/fused_moe/layer.py",),)


def result(verdict, **rest):
    known = dict.fromkeys(["model", "gpu", "gpu_name", "engine", "on", "log"], "x")
    counts = dict.fromkeys(["driver", "cpu_seconds", "peak_bytes"], 0)
    choices = {f"--{kind}-backend": () for kind in ("moe", "attention", "linear")}
    error = None if verdict == "runs" else "the cause"
    return Rehearsal(
        verdict=verdict, **{"error": error, "choices": choices, **known, **counts} | rest
    )


def judge_with(monkeypatch, judge):
    """`judge` gives the result of a case. Returns the list of the cases that were run."""
    cases = []

    def run_once(case, log):
        cases.append(case)
        return judge(case).model_copy(update={"arguments": case.arguments})

    monkeypatch.setattr("archwright.rehearse.rehearsal.run_once", run_once)
    return cases
