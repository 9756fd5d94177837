"""What loggers, launchers and containers put before each line."""

import re

_PROCESS = rb"\([A-Za-z][^()\n]{0,60}?pid=\d{1,9}[^()\n]{0,40}\) ?"
_TIME = rb"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_LEVELS = rb"(?:INFO|ERROR|WARNING|DEBUG|CRITICAL)"
_PLACE = rb"\[?[\w./-]{1,120}:\d{1,6}\] ?"
_VLLM = _LEVELS + rb" (?:[\d-]{5,10} " + _TIME + rb" ?(?:" + _PLACE + rb")?|" + _PLACE + rb")"
_DATE = rb"\d{4}-\d\d-\d\d[T ]" + _TIME + rb"(?:Z|[+-]\d\d:?\d\d)?[ \t]"
_UNIT = rb"\S{1,255} (?:[\w.@:/()-]{1,255}\[\d{1,9}\]|kernel): "
_FORMS = (
    _PROCESS,
    _VLLM,
    rb"(?:INFO|WARNING|DEBUG): {1,8}",  # uvicorn, pip
    rb"\[?[IWE]\d{3,4} " + _TIME + rb" (?:\d{1,9} )?" + _PLACE,  # torch
    rb"\[pod/[\w./-]{1,320}\] ",
    rb"\[[\w./:, -]{1,60}\]:? ?(?:(?<=\d\] )" + _UNIT + rb")?",  # ranks, ninja's count, dmesg
    _DATE + rb"(?:std(?:out|err) [FP] |" + _UNIT + rb")?",  # containers, journalctl
    rb"(?:- )?" + _LEVELS + rb" - ",  # Python's logging
    rb"#\d{1,4} \d{1,6}\.\d{1,3} ",  # docker build
    rb"\d{1,6}(?:: |\.\d{1,3} )",  # srun, and docker build's summary
    rb"[A-Z][a-z][a-z] [ \d]\d " + _TIME + rb" \S{1,64} \S{1,64}: ",  # syslog
    rb"[a-z][\w.-]{0,100} {1,60}\| ",  # docker compose
    rb"> ",
)
_PREFIX = rb"(?: {0,8}(?:" + b"|".join(_FORMS) + rb")){1,8}"

AT_LINE_START = re.compile(rb"\n(?=[^\n]{3})" + _PREFIX)
WITHIN_LINE = re.compile(rb"(?:%s){1,3}(?:%s)?|%s" % (_PROCESS, _VLLM, _VLLM))
"""The prefixes by which to take apart lines that have run together."""

_QUIET = re.compile(rb"\b(?:INFO|WARNING|DEBUG|[IW]\d{3,4})\b")
_LOUD = re.compile(rb"\b(?:ERROR|CRITICAL|E\d{3,4})\b")
_WARNS = re.compile(rb"\bWARN(?:ING)?\b|[Ww]arning:")
_RAISED = re.compile(rb"\s*[\w.]*(?:Error|Exception):")
_WHO = re.compile(rb"pid=\d+|\[rank\d+\]")


def is_quiet(prefix: bytes) -> bool:
    """Whether a prefix gives a level below error."""
    return bool(_QUIET.search(prefix)) and not _LOUD.search(prefix)


def warns(text: bytes) -> bool:
    """Whether the start of a message calls it a warning, in a form that no prefix above has."""
    warning = _WARNS.search(text, 0, 200)
    return bool(warning and not _RAISED.match(text, 0, warning.start()))


def has_level(prefix: bytes) -> bool:
    return bool(_QUIET.search(prefix) or _LOUD.search(prefix))


def process_of(prefix: bytes) -> bytes:
    """The innermost process or rank that a prefix names, if any."""
    names: list[bytes] = _WHO.findall(prefix)
    return names[-1] if names else b""
