"""Edits PTX text."""

import re
from collections.abc import Callable

from archwright.binary.reading import FormatError

# Comments and strings are matched so that what they hold is passed over.
_TOKEN = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|\.entry\s+([\w$%]+)|[{}]', re.DOTALL)
_TRAP = b"{\n\ttrap;\n}"


def with_traps(text: bytes, reaches: Callable[[str], bool]) -> bytes:
    """`text` with a trap for the body of each kernel whose mangled name `reaches` declines.

    The kernel keeps its name and parameters, so the library registers it as before.
    """
    pieces: list[bytes] = []
    copied = depth = 0
    doomed = False
    declared_at = 0
    for token in _TOKEN.finditer(text):
        if token[1]:
            doomed, declared_at = not reaches(token[1].decode()), token.end()
        elif token[0] == b"{":
            if doomed and depth == 0:
                # A declaration ends with a semicolon, and this brace belongs to something else.
                doomed = b";" not in text[declared_at : token.start()]
                pieces += [text[copied : token.start()], _TRAP] if doomed else []
            depth += 1
        elif token[0] == b"}":
            depth -= 1
            if doomed and depth == 0:
                copied, doomed = token.end(), False
    if depth:
        raise FormatError("the braces of its PTX do not match")
    return b"".join([*pieces, text[copied:]])
