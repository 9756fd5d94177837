"""Every difference between two machines' reports."""

import re
from collections.abc import Iterator

from archwright.check.doctor.report import Report
from archwright.core.findings import Finding, Severity

_SAME_WHEEL = "Run `archwright install` with the same wheel on both machines."
_SECTIONS: dict[str, tuple[Severity, str]] = {
    "gpu": ("warning", "Use the same GPUs and driver on both machines."),
    "python": ("error", _SAME_WHEEL),
    "packages": ("error", _SAME_WHEEL),
    "builds": ("error", f"The files differ. {_SAME_WHEEL}"),
    "cuda": ("error", _SAME_WHEEL),
    "tools": ("warning", _SAME_WHEEL),
    "variables": ("warning", "Give it the same value on both machines."),
    "machine": ("info", "Update both machines alike, if they are meant to be equal."),
}
_OWN = re.compile(r"VLLM_HOST_IP|\w+_SOCKET_IFNAME|NCCL_IB_(HCA|GID_INDEX)|CUDA_VISIBLE_DEVICES")
"""Variables that describe one machine, and may rightly differ."""


def differences(here: Report, there: Report) -> Iterator[Finding]:
    other = "the other machine" if there.host == here.host else there.host
    if here.python != there.python:
        message = f"Python is {here.python} here, and {there.python} on {other}."
        yield Finding("differs-python", "info", message, "Use one path if Ray starts the workers.")
    for section in dict.fromkeys([*_SECTIONS, *here.facts, *there.facts]):
        ours, theirs = here.facts.get(section, {}), there.facts.get(section, {})
        for name in sorted({*ours, *theirs}):
            if ours.get(name) == theirs.get(name):
                continue
            severity, fix = _SECTIONS.get(section, ("warning", "Use one version of archwright."))
            if name in ours and name in theirs and _OWN.fullmatch(name):
                severity, fix = "info", "Nothing, if each value suits its own machine."
            elif section in ("cuda", "tools") and here.checked != there.checked:
                # A check that ran out of time leaves its facts out.
                severity = severity if name in ours and name in theirs else "unchecked"
            values = [side.get(name, "absent") or "empty" for side in (ours, theirs)]
            label = f"The build of {name}" if section == "builds" else name
            message = f"{label}: {values[0]} here, {values[1]} on {other}."
            yield Finding(f"differs-{section}", severity, message, fix)
    ours_found = {finding.code for finding in here.findings}
    for finding in there.findings:
        fault = finding.severity in ("error", "warning") and not finding.code.startswith("differs-")
        if fault and finding.code not in ours_found:
            message = f"Only on {other}: {finding.message}"
            yield Finding(f"differs-{finding.code}", finding.severity, message, finding.fix)
