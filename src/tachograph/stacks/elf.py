"""Finds dynamic symbols in a 64-bit, little-endian ELF file. Even a stripped Python has those."""

from __future__ import annotations

import re
import struct
from typing import BinaryIO, NamedTuple

_HEADER = struct.Struct("<6s26x2Q6x4H")
_SEGMENT = struct.Struct("<I4x2Q")
_SECTION = struct.Struct("<4xI16x2QI")
_SYMBOL = struct.Struct("<I2xH2Q")
_IDENTITY = b"\x7fELF\2\1"
_LOADED, _DYNAMIC_SYMBOLS = 1, 11
_MAX_TABLE_BYTES = 8 << 20


class Symbol(NamedTuple):
    """Its offset counts from where the start of the file is mapped."""

    offset: int
    size: int


def symbols(file: BinaryIO, names: tuple[str, ...]) -> dict[str, Symbol]:
    """Those of the names that the file defines."""

    def read(offset: int, size: int) -> bytes:
        file.seek(offset)
        return file.read(min(size, _MAX_TABLE_BYTES))

    def table(shape: struct.Struct, offset: int, size: int, count: int) -> list[tuple[int, ...]]:
        content = read(offset, size * count)
        return [shape.unpack_from(content, size * index) for index in range(count)]

    try:
        identity, segments_at, sections_at, *sizes = _HEADER.unpack(read(0, _HEADER.size))
        if identity != _IDENTITY:
            return {}
        segments, sections = (
            table(_SEGMENT, segments_at, *sizes[:2]),
            table(_SECTION, sections_at, *sizes[2:]),
        )
        base = next(address - offset for kind, offset, address in segments if kind == _LOADED)
        _, offset, size, link = next(it for it in sections if it[0] == _DYNAMIC_SYMBOLS)
        # A name may be stored as the end of a longer one.
        found = re.finditer(b"(?=(%s)\0)" % "|".join(names).encode(), read(*sections[link][1:3]))
        wanted = {name.start(): name[1].decode() for name in found}
        return {
            wanted[name]: Symbol(address - base, length)
            for name, section, address, length in _SYMBOL.iter_unpack(read(offset, size) if wanted else b"")
            if name in wanted and section
        }
    except (struct.error, StopIteration, IndexError):
        return {}
