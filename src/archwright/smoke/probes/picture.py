"""The image in every prompt: a coloured disc on a pale, shaded ground."""

import struct
import zlib

COLOURS = {"red": (220, 20, 20), "blue": (20, 40, 220)}
WIDTH, HEIGHT = 320, 256


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def disc_png(colour: str) -> bytes:
    rows = bytearray()
    for y in range(HEIGHT):
        rows.append(0)
        for x in range(WIDTH):
            inside = (x - 140) ** 2 + (y - 120) ** 2 < 90**2
            rows.extend(COLOURS[colour] if inside else (255 - x // 8, 255 - y // 8, 235))
    header = struct.pack(">IIBBBBB", WIDTH, HEIGHT, 8, 2, 0, 0, 0)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(_chunk(kind, data) for kind, data in chunks)
