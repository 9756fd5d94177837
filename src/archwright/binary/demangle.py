"""Turns C++ symbols back into declarations, with the C++ runtime that every Linux system has."""

import ctypes
import re
from collections.abc import Callable
from functools import cache

# Each back-reference can double the result, and the runtime's demangler has no limit on that.
_MAX_BACK_REFERENCES = 40
_BACK_REFERENCE = re.compile(r"S[0-9A-Z]{0,2}_|T[0-9]*_")
_SIMPLER = {
    "__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char> >": "string",
    "(anonymous namespace)::": "",
}
_NESTING = re.compile(r"_Z(?:T[VTISHW]|GV|Z)*L?(N[rVKRO]*)?")
_PART = re.compile(r"(S[tabsiod])|L?([1-9][0-9]{0,3})")


@cache
def _demangler() -> Callable[[bytes], bytes | None]:
    try:
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        free = ctypes.CDLL(None)["free"]
    except (OSError, AttributeError):
        return lambda _: None
    function.argtypes = [ctypes.c_char_p, *[ctypes.c_void_p] * 3]
    function.restype = ctypes.c_void_p
    free.argtypes = [ctypes.c_void_p]

    def call(symbol: bytes) -> bytes | None:
        address = function(symbol, None, None, None)
        try:
            return ctypes.string_at(address) if address else None
        finally:
            free(address)

    return call


def demangle(symbol: str) -> str:
    """`f(int)` for `_Z1fi`. Where the whole cannot be had, the name alone: `f(...)`."""
    if not symbol.startswith("_Z"):
        return symbol
    simple = len(symbol) <= 1024 and len(_BACK_REFERENCE.findall(symbol)) <= _MAX_BACK_REFERENCES
    if simple and (found := _demangler()(symbol.encode(errors="replace"))):
        text = found.decode(errors="replace")
        for long, short in _SIMPLER.items():
            text = text.replace(long, short)
        return text
    name = qualified_name(symbol)
    return symbol if name == symbol else f"{name}(...)"


def qualified_name(symbol: str) -> str:
    """A symbol's name up to its first template argument or parameter: `marlin::Marlin`."""
    start = _NESTING.match(symbol)
    if not start:
        return symbol
    parts: list[str] = []
    position = start.end()
    while part := _PART.match(symbol, position):
        position = part.end() + int(part[2] or 0)
        parts.append("std" if part[1] else symbol[part.end() : position])
        if not start[1] and part[1] != "St":
            break
    return "::".join(part for part in parts if not part.startswith("_GLOBAL__N")) or symbol
