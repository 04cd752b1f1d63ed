"""Moving a core image's rows to and from the store, where RGB has no padding."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from hpcfit.node_memory.store.records import StoredRecord

# These modes pass through the raw codec unchanged. The values are bytes per pixel, although Pillow
# itself uses 4 for RGB.
_PIXEL_BYTES = {"L": 1, "P": 1, "LA": 2, "I;16": 2, "I;16B": 2, "RGB": 3, "YCbCr": 3}
_PIXEL_BYTES |= dict.fromkeys(("RGBA", "CMYK", "I", "F"), 4)
# Small chunks stay in the CPU's cache, so the pixels do not pass through RAM twice.
_CHUNK_BYTES = 256 * 1024


class Packing(NamedTuple):
    """Each function takes a core image and a range of its rows."""

    pack: Callable[[Any, range], bytes]
    unpack: Callable[[Any, range, memoryview], None]


def _raw_codec(kind: str, pixels: Any, rows: range) -> Any:
    codec = getattr(sys.modules["PIL.Image"].core, kind)(pixels.mode, pixels.mode)
    codec.setimage(pixels, (0, rows.start, pixels.size[0], rows.stop))
    return codec


def _pack(pixels: Any, rows: range) -> bytes:
    packed: bytes = _raw_codec("raw_encoder", pixels, rows).encode(len(rows) * row_bytes(pixels))[2]
    return packed


def _unpack(pixels: Any, rows: range, packed: memoryview) -> None:
    if (result := _raw_codec("raw_decoder", pixels, rows).decode(packed)) != (-1, 0):
        raise RuntimeError(f"the raw decoder returned {result}")


RAW_CODEC = Packing(_pack, _unpack)
vector_packings: dict[str, Packing] = {}
"""Quicker ways, by mode. The hook `pillow.rows` adds them."""


def row_bytes(pixels: Any) -> int:
    """Return the size of a packed row, or 0 for a mode that is not stored."""
    width: int = pixels.size[0]
    return (width + 7) // 8 if pixels.mode == "1" else width * _PIXEL_BYTES.get(pixels.mode, 0)


def _chunks(pixels: Any) -> list[range]:
    every_row, step = range(pixels.size[1]), max(1, _CHUNK_BYTES // row_bytes(pixels))
    return [every_row[top : top + step] for top in every_row[::step]]


def packed_rows(pixels: Any) -> Iterator[bytes]:
    pack = vector_packings.get(pixels.mode, RAW_CODEC).pack
    return (pack(pixels, rows) for rows in _chunks(pixels))


def fill(pixels: Any, record: StoredRecord) -> tuple[Any, ...]:
    """Fill an image from a stored record, and return the record's description.

    If this fails halfway, the real decoder writes every pixel again.
    """
    unpack = vector_packings.get(pixels.mode, RAW_CODEC).unpack
    row, chunks = row_bytes(pixels), _chunks(pixels)
    buffer = memoryview(bytearray(len(chunks[0]) * row))
    for rows in chunks:
        packed = buffer[: len(rows) * row]
        record.read_into(packed, rows.start * row)
        unpack(pixels, rows, packed)
    return tuple(record.description)
