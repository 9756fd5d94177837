"""Turns a log, however it was saved, into blocks of UTF-8 without colours."""

import codecs
import itertools
import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import re2

from archwright.core.errors import InputError

MAX_LOG_BYTES = 2 << 30
BLOCK_BYTES = 256 << 10

_GZIP = b"\x1f\x8b"
_NOT_LOGS = {
    b"PK\x03\x04": "a zip archive or wheel",
    b"\x7fELF": "a program or library",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
    **{b"BZh%d" % level: "compressed with bzip2" for level in range(1, 10)},
    b"\x04\x22\x4d\x18": "compressed with lz4",
    b"7z\xbc\xaf": "a 7-Zip archive",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"%PDF-": "a PDF",
}
_NARROW_TEXT = re2.compile(rb"[\n -~]{7}")
_CONTROLS = bytes([*range(1, 7), *range(14, 27)])
_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]{0,24}[A-Za-z]|\][^\x07\x1b\n]{0,300}(?:\x07|\x1b\\)|\(B)?")
# Copying from a terminal or a web page loses the escape character, or spells it out.
_BARE_COLOUR = re.compile(rb"\[[0-9][0-9;]{0,12}m")
_SPELLED_ESCAPES = (b"^[", rb"\x1b", rb"\u001b", rb"\033", b"#033", b"ESC", "\u241b".encode())
_DOCKER_RECORD_END = re.compile(rb'(?:\\r)?(?:\\n)?","stream":"[^\n]{0,80}')
_SPELLINGS = {
    b"\0": b"",
    b"&#39;": b"'",
    b"&#x27;": b"'",
    b"&quot;": b'"',
    b"^M\n": b"\n",
    b"\r\n": b"\n",
    "\xa0".encode(): b" ",
    "\ufeff".encode(): b"",
}


def too_large(name: str) -> InputError:
    return InputError(
        f"{name} is larger than the limit of {MAX_LOG_BYTES:,} bytes",
        fix="Pass a part of it, as in `tail -c 500M LOG | archwright diagnose -`.",
    )


def not_a_log(name: str, kind: str) -> InputError:
    return InputError(f"{name} is {kind}, not a log", fix="Pass plain or gzipped text.")


class LogReader:
    def __init__(self, stream: BinaryIO, name: str) -> None:
        self.notes: list[str] = []
        self.binary = False
        """Whether it starts with bytes that are not text. It may still hold some."""
        self._stream = stream
        self._name = name

    def blocks(self) -> Iterator[bytes]:
        """Blocks that begin at a line feed, or at a space within a very long line.

        A carriage return that redraws a line becomes CR LF: a new line, with no new number.
        """
        rest = b"\n"
        for chunk in self._utf8():
            rest += chunk
            if len(rest) >= BLOCK_BYTES:
                cut = cut_point(rest, len(rest) // 2, len(rest))
                yield _tidy(rest[:cut].removesuffix(b"\r"))
                rest = rest[cut:]
        yield _tidy(rest)

    def _utf8(self) -> Iterator[bytes]:
        head, chunks = _peek(iter(lambda: self._stream.read(BLOCK_BYTES), b""))
        if head.startswith(_GZIP):
            head, chunks = _peek(self._gunzipped(chunks))
        for magic, kind in _NOT_LOGS.items():
            if head.startswith(magic):
                raise not_a_log(self._name, kind)
        encoding = _wide_encoding(head)
        decoder = encoding and codecs.getincrementaldecoder(encoding)(errors="replace")
        controls = len(head) - len(head.translate(None, _CONTROLS))
        invalid = len(head) - len(head.decode(errors="ignore").encode())
        self.binary = not encoding and controls > len(head) / 50 and invalid > len(head) / 5
        size = 0
        for chunk in chunks:
            size += len(chunk)
            if size > MAX_LOG_BYTES:
                raise too_large(self._name)
            if decoder and (narrow := _NARROW_TEXT.search(chunk)):
                # UTF-8 was appended. Any UTF-16 after it is still read, as `_tidy` drops NULs.
                yield decoder.decode(chunk[: narrow.start()]).encode()
                decoder, chunk = None, chunk[narrow.start() :]
            yield decoder.decode(chunk).encode() if decoder else chunk

    def _gunzipped(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Unpack every member. A crash often cuts its log short, so we keep what can be read."""
        member = zlib.decompressobj(wbits=31)
        size = 0
        try:
            for data in chunks:
                while data:
                    if member.eof:
                        member = zlib.decompressobj(wbits=31)
                    text = member.decompress(data, BLOCK_BYTES)
                    size += len(text)
                    yield text
                    data = member.unused_data if member.eof else member.unconsumed_tail
            yield member.flush()
        except zlib.error:
            pass
        if not member.eof:
            if not size:
                raise InputError(f"{self._name} is a damaged gzip file")
            self.notes.append(f"The gzip data breaks off after {size:,} bytes of text.")


def cut_point(data: bytes, start: int, end: int) -> int:
    """The last line feed in a range, or else the last space, or else its end."""
    for separator in (b"\n", b" "):
        if (found := data.rfind(separator, start, end)) >= 0:
            return found
    return end


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    head = b""
    for chunk in chunks:
        head += chunk
        if len(head) >= 1024:
            break
    return head[:1024], itertools.chain([head], chunks)


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = head[::2].count(0), head[1::2].count(0)
    if abs(odd - even) > len(head) / 3:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _tidy(block: bytes) -> bytes:
    if b'{"log":"' in block:
        block = _DOCKER_RECORD_END.sub(b"", block).replace(b'\n{"log":"', b"\n")
    if b"\x1b" in block:
        block = _ESCAPE.sub(b"", block)
    if b"[0m" in block or b";0m" in block:
        for spelling in _SPELLED_ESCAPES:
            block = block.replace(spelling + b"[", b"[")
        block = _BARE_COLOUR.sub(b"", block)
    for spelling, plain in _SPELLINGS.items():
        if spelling[:1] in block:
            block = block.replace(spelling, plain)
    return block.replace(b"\r", b"\r\n")
