"""Reasons from the part that failed to a cause and a fix, in the steps that an engineer takes."""

import re
from collections.abc import Callable
from textwrap import shorten

from archwright.check.diagnose.age import tested_before, upgrade
from archwright.check.diagnose.excerpts import decoded, fill
from archwright.check.diagnose.run import LoggedFault, has
from archwright.check.diagnose.suspects import flag_of, suspects, undo, usual_suspects
from archwright.check.diagnose.swaps import chosen, selected, to_try
from archwright.core.secrets import mask
from archwright.core.text import listed

_ADVICE = re.compile(
    r"(?:^|(?<=[.:,;!] ))(?:[Pp]lease|Try|Consider|Set|Use|Pass|Install|To \w+ (?:this|it)"
    r"|You (?:can|may|must|need|should))\b(?:[^.]|\.(?=\S)){8,240}\.?"
)
_SMALLER_SPLIT = "Use a smaller --tensor-parallel-size, or for experts --enable-expert-parallel."
_IDLE_ADVICE = re.compile(r"(?i)stack ?trace|report|issue|debug|_VERBOSE|_LOGS|CUDA_LAUNCH")


def _where(fault: LoggedFault) -> str:
    """Sentences that name the part that failed, and tie it to what the user changed."""
    late, part, text = fault.hit.rule.late, fault.part, ""
    likely = [*map(flag_of, suspects(fault)), *(name for name, _, _ in selected(fault) if late)]
    if part and (fault.located or not late):
        names = ", ".join(chosen(fault, part))
        text = f"{'The traceback ends' if late else 'It arose'} in {part.name}"
        text += f" ({names})" * bool(names) + (f", at {fault.frame}" if fault.frame else "")
        text += f", inside {fault.library}" * bool(fault.library)
        text += "".join(f", under {one.name}" for one in fault.parts[1:] if one.optional)
        text = mask(f"{text}. {part.cause}")
    text += " It came after serving had begun." * (late and fault.run.serving)
    return text + f" Likeliest to blame: {listed(likely, 4)}." * bool(likely)


def _own_advice(fault: LoggedFault) -> str:
    said = " ".join(decoded(line.text).strip() for line in [fault.hit.line, *fault.hit.sequel[:1]])
    found = [one for one in _ADVICE.findall(mask(said)) if not _IDLE_ADVICE.search(one)]
    return f'The error advises: "{found[0].replace("`", "")}"' if found else ""


def _older_library(fault: LoggedFault) -> str:
    """vLLM leaves most libraries unpinned, so a later one can break a release that worked."""
    name = "transformers" if fault.part and fault.part.id == "transformers" else None
    if not (name := name or (None if fault.located else fault.library)):
        return ""
    day = tested_before(fault.run.setup.release)
    command = f"uv pip install --reinstall-package {name} --exclude-newer {day} {name}"
    return f"Go back to the {name} that this release was tested with: `{command}`."


def _steps(fault: LoggedFault) -> str:
    """Undo what the user changed, swap the part that failed, and try a later release."""
    rule, serving = fault.hit.rule, fault.run.serving
    owners = [*fault.parts[:1], *(one for one in fault.parts[1:] if one.optional)]
    settings = [*(one for owner in owners for one in owner.settings), *rule.settings]
    hides = "--enforce-eager only hides such a fault." * (rule.late and serving)
    tries = to_try(fault, [one for one in settings if not (hides and one == "--enforce-eager")])
    any_kernel = rule.late or (not fault.located and has("cuda|cublas|kernel", fault.message))
    swaps = "; ".join(f"{name} ({part}) with {setting}" for name, part, setting in selected(fault))
    swaps = f"Swap the selected kernels, one at a time: {swaps}." if swaps and any_kernel else ""
    undone = undo(fault, suspects(fault)) or usual_suspects(fault)
    split = _SMALLER_SPLIT * has("divisible|not aligned|size padding", fault.message)
    steps = [_own_advice(fault), undone, split, _older_library(fault)]
    steps += [tries, swaps] if fault.located else [swaps, tries]
    later, gone = upgrade(fault)
    steps.insert(2 if gone else len(steps), later)
    return " ".join([*steps, fault.part.fix if fault.part else "", hides])


def advise(template: str, fault: LoggedFault) -> str:
    """A cause or fix with its details and steps filled in."""
    setup, in_build = fault.run.setup, fault.hit.rule.area == "build"
    locked = "`archwright build --arch $gpu`" if in_build else "`archwright install`"
    template = template.replace("$locked", locked)
    plain = setup.model and re.fullmatch(r"[\w./-]+", setup.model, re.ASCII)
    values = {
        "gpu": setup.gpu or "GPU",
        "model": plain[0] if plain else "MODEL",
        "release": f"vLLM {setup.release}" if setup.release else "this vLLM",
        "error": shorten(fault.message, 280, placeholder=" ..."),
    }
    steps: dict[str, Callable[[], str]] = {
        "where": lambda: _where(fault),
        "steps": lambda: _steps(fault),
        "undo": lambda: undo(fault, suspects(fault, features_only=True)),
        "try": lambda: to_try(fault, fault.hit.rule.settings),
        "upgrade": lambda: upgrade(fault)[0],
    }
    for name, step in steps.items():
        if f"${name}" in template:
            values[name] = step().replace("$release", values["release"])
    text = re.sub("  +", " ", fill(template, fault.hit, **values)).strip()
    if "$gpu" in template and not setup.gpu:
        text += " For GPU, write yours, such as gb10 or 12.0a."
    return text
