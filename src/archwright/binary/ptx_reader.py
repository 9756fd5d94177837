"""Reads the kernels of PTX text."""

import math
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from archwright.binary.kernel import REFUSAL, Kernel
from archwright.binary.reading import FormatError

_COMMENT_OR_STRING = re.compile(rb'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"', re.DOTALL)
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)([^{;]*)([{;]?)")
_BRACE = re.compile(rb"[{}]")
_VARIABLE = (
    rb"\s+(?:\.align\s+(\d{1,9})\s+)?(?:\.v(\d)\s+)?\.(?:bf|[bsuf])(\d{1,3})(x2)?"
    rb"(?:\s*\.(?:ptr|global|const|shared|local|align\s+\d+))*\s+([\w$%]+)((?:\s*\[\d{1,12}\])*)"
)
_PARAMETER, _SHARED, _LOCAL = (
    re.compile(rb"\." + space + _VARIABLE + end)
    for space, end in [(b"param", b""), (b"shared", rb"\s*;"), (b"local", rb"\s*;")]
)
_THREADS = re.compile(rb"\.(?:max|req)ntid\s+(\d{1,9}(?:\s*,\s*\d{1,9}){0,2})")
_REFUSAL_TEXT = re.compile(rb",\s*".join(b"%d" % byte for byte in REFUSAL))
_LINE_NOTE = re.compile(rb"\.loc\s[^\n]*")
_STATEMENT = re.compile(rb"[\s{}]*(?:([\w$%]+)\s*:(?!:)|(@!?[\w$%]+\s+)?([^\s;]*)([^;]*);?)")
_NAME = re.compile(rb"[\w$%]+")
_CALLEE = re.compile(rb"\s*(?:\([^)]*\)\s*,\s*)?([\w$%]*)")
_ENDS = re.compile(rb"trap|brkpt|__assertfail|vprintf")


def ptx_kernels(text: bytes) -> Mapping[str, Kernel]:
    """The entry points by mangled name, in the text's order. Each is read when it is asked for.

    `registers` is 0, and the memory is what the text declares, before ptxas adds or removes any.
    """
    return _PtxKernels(_COMMENT_OR_STRING.sub(b" ", text))


class _PtxKernels(Mapping[str, Kernel]):
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._entries = {e[1].decode(): e for e in _ENTRY.finditer(text) if e[3] == b"{"}
        self._read: dict[str, Kernel] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Kernel:
        if name not in self._read:
            self._read[name] = self._kernel(name, self._entries[name])
        return self._read[name]

    @cached_property
    def _shared(self) -> dict[bytes, tuple[int, int]]:
        return _variables(_SHARED, self._text)

    @cached_property
    def _refusals(self) -> set[bytes]:
        """The variables that hold CUTLASS's refusal."""
        names = set()
        for found in _REFUSAL_TEXT.finditer(self._text):
            declaration = self._text[max(0, found.start() - 256) : found.start()]
            names.update(_NAME.findall(declaration.rpartition(b"[")[0])[-1:])
        return names

    def _body(self, entry: re.Match[bytes]) -> bytes:
        depth = 1
        for brace in _BRACE.finditer(self._text, entry.end()):
            depth += 1 if brace[0] == b"{" else -1
            if depth == 0:
                return _LINE_NOTE.sub(b"", self._text[entry.end() : brace.start()])
        raise FormatError("the braces of its PTX do not match")

    def _kernel(self, name: str, entry: re.Match[bytes]) -> Kernel:
        body = self._body(entry)
        threads = _THREADS.search(entry[2])
        used = set(_NAME.findall(body)) if self._shared else set()
        shared = {key: value for key, value in self._shared.items() if key in used}
        first = next((step for step in _STATEMENT.finditer(body) if _is_instruction(step)), None)
        return Kernel(
            name=name,
            registers=0,
            shared_bytes=_laid_out(shared | _variables(_SHARED, body)),
            local_bytes=_laid_out(_variables(_LOCAL, body)),
            max_threads=math.prod(map(int, threads[1].split(b","))) if threads else None,
            parameter_sizes=tuple(size for _, size in _variables(_PARAMETER, entry[2]).values()),
            only_traps=bool(_ENDS.search(body)) and _only_traps(body, self._refusals),
            is_empty=first is None or (not first[2] and _operation(first) in (b"ret", b"exit")),
        )


def _variables(pattern: re.Pattern[bytes], text: bytes) -> dict[bytes, tuple[int, int]]:
    """The alignment and size of each variable."""
    found = {}
    for align, lanes, bits, pair, name, shape in pattern.findall(text):
        size = int(bits) // 8 * int(lanes or 1) * (2 if pair else 1)
        count = math.prod(map(int, re.findall(rb"\d+", shape)))
        found[name] = (int(align or size) or 1, size * count)
    return found


def _laid_out(variables: dict[bytes, tuple[int, int]]) -> int:
    end = 0
    for align, size in variables.values():
        end += -end % align + size
    return end


def _is_instruction(step: re.Match[bytes]) -> bool:
    return bool(step[3]) and not step[3].startswith(b".")


def _operation(step: re.Match[bytes]) -> bytes:
    return (step[3] or b"").partition(b".")[0]


def _only_traps(body: bytes, refusals: set[bytes]) -> bool:
    """Whether a trap can be reached from the first statement, and an exit cannot."""
    steps = list(_STATEMENT.finditer(body))
    labels: dict[bytes, list[int]] = {}
    for index, step in enumerate(steps):
        if step[1]:  # Inline assembly repeats its labels, so a branch is taken to reach them all.
            labels.setdefault(step[1], []).append(index)
    trapped = False
    seen: set[tuple[int, bool]] = set()
    pending = [(0, False)]
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        index, refusing = state
        if index == len(steps):
            return False
        step = steps[index]
        operation, operands = _operation(step), step[4] or b""
        callee = found[1] if operation == b"call" and (found := _CALLEE.match(operands)) else None
        stops = operation in (b"trap", b"brkpt") or callee == b"__assertfail"
        stops = stops or (refusing and callee == b"vprintf")
        trapped |= stops
        if operation in (b"ret", b"exit", b"brx") or (
            callee not in (None, b"vprintf") and not stops
        ):
            return False
        if operation == b"bra":
            if operands.strip() not in labels:
                return False
            pending += [(target, False) for target in labels[operands.strip()]]
        if step[2] or not (stops or operation == b"bra"):
            refusing = refusing or not refusals.isdisjoint(_NAME.findall(operands))
            pending.append((index + 1, refusing and operation != b"bra"))
    return trapped
