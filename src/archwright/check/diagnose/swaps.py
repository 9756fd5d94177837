"""Finds the other kernels, backends and settings that a run could use."""

import re
import shlex
from collections.abc import Iterable

from archwright.check.diagnose.age import minor_of
from archwright.check.diagnose.rulebook import EnginePart, rulebook
from archwright.check.diagnose.run import LoggedFault, has

_ATTENTION, _EXPERTS = "--attention-backend", "--moe-backend"
_OFFERED = re.compile(r"potential backends: [\[(]([^\])]*)")


def _value(flag: str, name: str) -> str:
    """A backend as its flag spells it. The log has names such as `VLLM_CUTLASS`."""
    if flag == _ATTENTION:
        return name.upper()
    name = name.lower().replace(" ", "_").replace("deepgemm", "deep_gemm")
    return re.sub(r"^vllm_|_(mxfp|bf16).*", "", name)


def chosen(fault: LoggedFault, part: EnginePart) -> dict[str, str]:
    """The kernels or backends that vLLM chose for a part, each with the line that names it."""
    found = ((re.search(part.chosen, line), line) for line in fault.run.choices)
    return {match[1]: line for match, line in found if match}


def _others(fault: LoggedFault, flag: str) -> tuple[str, list[str]]:
    """The backend in use, and the others that fit this model."""
    part = next(part for part in rulebook().parts if f"{flag} ANOTHER" in part.settings)
    given = fault.run.given.get(flag[2:].replace("-", "_"))
    name, line = [(str(given or ""), ""), *chosen(fault, part).items()][-1]
    current, listed = _value(flag, name), _OFFERED.search(line)
    usual = [one.split()[1] for one in rulebook().needs if one.startswith(flag)]
    if not listed:
        failed = [one for one in usual if has(rf"/{one.split('_')[0]}\w*\.py", str(fault.frame))]
        fitting = [one for one in usual if _fits(fault, f"{flag} {one}")]
        return current, [one for one in fitting if one not in (current, *failed)]
    offered = [_value(flag, one) for one in re.findall(r"\w[\w ]*", listed[1])]
    if flag == _EXPERTS:  # This list has those that vLLM refused, too, before the one it chose.
        refused = offered.index(current) if current in offered and not given else 0
        offered = [one for one in offered[refused:] if one in usual]
    return current, [one for one in dict.fromkeys(offered) if one != current]


def _fits(fault: LoggedFault, setting: str) -> bool:
    return has(rulebook().needs.get(setting, ""), fault.context)


def _came_later(setting: str, release: str | None) -> str | None:
    """The release that brought a flag or variable, if the log's is older."""
    minor = minor_of(release)
    since = rulebook().since.get(re.split("[ =]", setting.removeprefix("export "))[0])
    # A build from the main branch may have what the next release brings.
    if minor and since and (minor[0], minor[1] + ("dev" in (release or ""))) < since:
        return f"{since[0]}.{since[1]}"
    return None


def usable(fault: LoggedFault, settings: Iterable[str]) -> tuple[list[str], list[str]]:
    """The settings that this run could use, and sentences that say why not the others."""
    setup, found, remarks = fault.run.setup, [], []
    for setting in dict.fromkeys(settings):
        flag, _, value = setting.partition(" ")
        if flag != _ATTENTION and (since := _came_later(setting, setup.release)):
            remarks.append(f"From vLLM {since} there is also {setting.split()[flag == 'export']}.")
        elif value == "ANOTHER":
            current, others = _others(fault, flag)
            found += [f"{flag} {other}" for other in others[:2]]
            if current and not others:
                remarks.append(f"No other {flag} than {current} is known to fit this run.")
        elif value.endswith("=CHOSEN"):
            part = next(part for part in rulebook().parts if setting in part.settings)
            found += [setting.replace("CHOSEN", name) for name in chosen(fault, part)]
        elif f" {setting} ".lower() in f" {shlex.join(setup.arguments)} ".lower():
            remarks.append(f"The run already had {setting}.")
        elif _fits(fault, setting):
            found.append(setting)
    if _came_later(_ATTENTION, setup.release):
        found = [one.replace(f"{_ATTENTION} ", "export VLLM_ATTENTION_BACKEND=") for one in found]
    return [f"`{one}`" if one.startswith("export ") else one for one in found], remarks


def to_try(fault: LoggedFault, settings: Iterable[str]) -> str:
    found, remarks = usable(fault, settings)
    return " ".join([*[f"Try {', or else '.join(found)}."] * bool(found), *remarks])


def selected(fault: LoggedFault) -> list[tuple[str, str, str]]:
    """Each kernel or library that vLLM chose, with its part and the setting that swaps it."""
    entries = []
    for part in dict.fromkeys([*fault.parts, *rulebook().parts]):
        if (names := ", ".join(chosen(fault, part))) and (found := usable(fault, part.settings)[0]):
            entries.append((names, part.id, found[0]))
    # Another project's kernels have had less testing with vLLM, so they come first.
    return sorted(entries, key=lambda entry: not has("flashinfer|deep_?gemm", entry[0]))
