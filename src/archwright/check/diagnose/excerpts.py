"""Turns hits into text that is short, safe to print and free of secrets."""

import re
from string import Template

import re2

from archwright.binary.demangle import demangle
from archwright.check.diagnose.hits import Hit, Line
from archwright.check.diagnose.rulebook import rulebook
from archwright.core.secrets import mask

_BEFORE, _AFTER = 200, 400
_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffd]")
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def decoded(text: bytes) -> str:
    return _UNPRINTABLE.sub("", text.decode(errors="replace")).translate(_STRAIGHT)


def quote(line: Line) -> str:
    """The part of a line around its match. We mask before we cut, lest a secret lose its label."""
    text = mask(decoded(line.text))
    focus = len(mask(decoded(line.text[: line.focus])))
    start, end = max(0, focus - _BEFORE), focus + _AFTER
    return ("... " if start else "") + text[start:end].strip() + (" ..." if text[end:] else "")


def fill(template: str, hit: Hit, **values: str) -> str:
    """A cause or fix with its `$details` read from the message, or from the lines after it."""
    rest = b" ".join([hit.line.text[hit.line.focus :], *(line.text for line in hit.sequel)])
    places = [mask(decoded(text)) for text in (hit.line.text[max(0, hit.line.focus - 400) :], rest)]
    for name, detail in rulebook().details.items():
        if name not in values and (f"${name}" in template or f"${{{name}}}" in template):
            matches = (re2.search(detail.pattern, place) for place in places)
            values[name] = next((str(match[1]) for match in matches if match), detail.otherwise)
    if "symbol" in values:
        values["symbol"] = demangle(values["symbol"])
    return Template(template).safe_substitute(values)
