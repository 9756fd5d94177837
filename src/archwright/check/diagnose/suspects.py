"""Ties the part that failed to the arguments that the user gave."""

import re

from archwright.check.diagnose.rulebook import rulebook
from archwright.check.diagnose.run import LoggedFault, has
from archwright.core.secrets import mask

# A run cannot do without these, or they only say where it listens.
_NEEDED = re.compile(r"model(_tag)?|host|port|served_model_name|trust_remote_code|.*(key|token)")
_DRAFT_INHERITS = ("moe_backend", "kv_cache_dtype")


def _named(name: str, value: object, message: str) -> bool:
    """Whether an error names an argument, by its name or by a value such as `fp8_e5m2`."""
    stem = re.sub(r"^(enable|disable)_|_(size|config)$", "", name)
    words = [name, *[stem] * ("_" in stem or stem in ("lora", "speculative"))]
    if isinstance(value, str) and re.fullmatch(r"(?!auto$|b?float\d+$|fp8$)[a-zA-Z]\w{2,}", value):
        words.append(value)
    return any(has(rf"(?<![a-z_/-])(--)?{w.replace('_', '[-_ ]')}(?![_/])", message) for w in words)


def suspects(fault: LoggedFault, *, features_only: bool = False) -> list[str]:
    """The names of the arguments to undo, the likeliest first.

    Those that the error names come first, then those of the part that failed, and then those that
    turned on a feature in the traceback. Where the log points to no part, any feature may be it.
    """
    given = {k: v for k, v in fault.run.given.items() if not _NEEDED.fullmatch(k) and v != "auto"}
    parts = [part for part in fault.parts if part.optional]
    names = []
    if not features_only:
        names = [name for name, value in given.items() if _named(name, value, fault.message)]
        parts = [*fault.parts[:1], *parts]
        if fault.hit.rule.late or not (fault.located or names):
            parts += [part for part in rulebook().parts if part.optional or part.chosen != "(?!)"]
    names += [name for part in parts for name in given if re.fullmatch(part.options, name)]
    # A feature that was turned off did not fail.
    off = [name for name in names if given[name] is False or name.startswith("disable_")]
    return [name for name in dict.fromkeys(names) if name not in off][:4]


def flag_of(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _as_typed(name: str, value: object) -> str:
    text = f"{flag_of(name)} {value}"
    plain = type(value) in (str, int, float) and re.fullmatch(r"[\w. -]{1,80}", text, re.ASCII)
    return text if plain and mask(text) == text else flag_of(name)


def undo(fault: LoggedFault, names: list[str]) -> str:
    """Sentences that offer to undo the suspects."""
    if not names:
        return ""
    typed = [_as_typed(name, fault.run.given[name]) for name in names]
    text = f"Run without {', or else without '.join(typed)}."
    in_draft = any(part.id == "draft" for part in fault.parts)
    if in_draft and names[0] in _DRAFT_INHERITS:
        text += (
            f" {typed[0]} reaches the draft model too, whose format may differ: to keep it, add "
            f'"{names[0]}": "auto" to --speculative-config.'
        )
    return text


def usual_suspects(fault: LoggedFault) -> str:
    """A sentence for a log that does not show the arguments."""
    parts = [part for part in fault.parts if part.optional]
    parts += [part for part in fault.parts[:1] if part.chosen != "(?!)"]
    names = [n for part in parts for n in part.options.split("|")[:2] if re.fullmatch(r"\w+", n)]
    flags = " or ".join(map(flag_of, dict.fromkeys(names)))
    return f"If the run had {flags}, run without it." if flags and not fault.run.given else ""
