"""Writes a zip archive whose bytes depend on its members alone.

`zipfile` does not: its headers differ between Python releases, and it compresses with whichever
zlib the system has. The compressor here is linked into the zlib-ng package, which we pin.
"""

import struct
from collections.abc import Iterable

from zlib_ng import zlib_ng

from archwright.binary.reading import Stream
from archwright.core.errors import ArchwrightError

ZIP64_FROM = (1 << 31) - 1
"""Larger sizes and offsets take 64-bit fields, as some readers sign the 32-bit ones."""

_LOCAL = struct.Struct("<4s5H3I2H")
_CENTRAL = struct.Struct("<4s6H3I5H2I")
_END = struct.Struct("<4s4H2IH")
_END64 = struct.Struct("<4sQ2H2I4Q")
_LOCATOR64 = struct.Struct("<4sIQI")
_UTF8, _DEFLATED, _UNIX = 0x800, 8, 3 << 8
_TIME, _DATE = 0, 1 << 5 | 1  # Midnight on 1 January 1980, the earliest that zip can say.
_ELSEWHERE = 0xFFFFFFFF
_LEVEL = 6


class ZipWriter:
    """Members go to the seekable `stream` in the order of `add`; `finish` ends the archive."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._directory: list[bytes] = []

    def add(self, name: str, size: int, blocks: Iterable[bytes], *, executable: bool) -> None:
        stream, encoded = self._stream, name.encode()
        offset = stream.tell()
        wide = max(size, offset) > ZIP64_FROM
        start = stream.seek(offset + _LOCAL.size + len(encoded) + (20 if wide else 0))
        compressor = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -15)
        crc = seen = 0
        for block in blocks:
            crc = zlib_ng.crc32(block, crc)
            seen += len(block)
            stream.write(compressor.compress(block))
        stream.write(compressor.flush())
        if seen != size:
            raise ArchwrightError(f"{name} changed while it was being packed")
        end = stream.tell()
        packed = end - start

        version = 45 if wide else 20
        sizes = (_ELSEWHERE, _ELSEWHERE) if wide else (packed, size)
        common = (version, _UTF8, _DEFLATED, _TIME, _DATE, crc, *sizes, len(encoded))
        extra = struct.pack("<2H2Q", 1, 16, size, packed) if wide else b""
        stream.seek(offset)
        stream.write(_LOCAL.pack(b"PK\3\4", *common, len(extra)) + encoded + extra)
        stream.seek(end)

        extra = struct.pack("<2H3Q", 1, 24, size, packed, offset) if wide else b""
        mode = (0o100755 if executable else 0o100644) << 16
        rest = (len(extra), 0, 0, 0, mode, _ELSEWHERE if wide else offset)
        header = _CENTRAL.pack(b"PK\1\2", _UNIX | version, *common, *rest)
        self._directory.append(header + encoded + extra)

    def finish(self) -> None:
        stream, count = self._stream, len(self._directory)
        start = stream.tell()
        stream.writelines(self._directory)
        end = stream.tell()
        size = end - start
        if count >= 0xFFFF or end > ZIP64_FROM:
            fields = (_END64.size - 12, _UNIX | 45, 45, 0, 0, count, count, size, start)
            stream.write(_END64.pack(b"PK\6\6", *fields) + _LOCATOR64.pack(b"PK\6\7", 0, end, 1))
            count, size, start = 0xFFFF, _ELSEWHERE, _ELSEWHERE
        stream.write(_END.pack(b"PK\5\6", 0, 0, count, count, size, start, 0))
