"""Knows the options that a stranger's text, such as a recipe or a log, must not set unasked."""

import re

_REACHING = re.compile(
    r"confi?g?$|mid|worker-|scheduler-c|logits-|io-p|model-c|.*parser-p"
    r"|(kv|ec)-tr|kv-ev|otlp|profiler"
    r"|compilation-config\.(backend|.*-(dir|path))"
    r"|.*(plugin|cls|class|module-path|custom-passes|inductor-passes)"
)


def reaches_outside(name: str, value: object) -> bool:
    """Whether the option loads Python code, writes where it says, or connects to a host.

    Any abbreviation that vLLM accepts counts too.
    """
    return bool(_REACHING.match(name)) or value == "custom_class"
