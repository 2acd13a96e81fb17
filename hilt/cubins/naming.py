"""Gives a kernel its operation's name as it is loaded, since that is what profilers show.

Many operations share a binary, so the name cannot be compiled in.
"""

import re
import struct

_HEADER = struct.Struct("<32xQQ6xHHHHH")
_SECTION = struct.Struct("<II16xQQI")  # its name, kind, offset, size and link
_SYMBOLS, _SYMBOL_BYTES = 2, 24


def renamed(image: bytes, entry: str, name: str) -> tuple[bytes, str]:
    """A cubin or PTX, and its kernel's name now. That is the old one, where renaming could do harm."""
    if not image.startswith(b"\x7fELF"):
        name = re.sub(r"\W", "_", name, flags=re.ASCII)
        return image.replace(f".entry {entry}(".encode(), f".entry {name}(".encode()), name
    # Another symbol may have the name, and from sm_100 on, a second set of tables does too.
    if b"\0" + name.encode() + b"\0" in image or b".nv.merc" in image or not name.isascii():
        return image, entry
    return _renamed_cubin(bytearray(image), entry.encode(), name.encode()), name


def _renamed_cubin(image: bytearray, entry: bytes, name: bytes) -> bytes:
    """Nothing moves. Longer tables of strings go after the end, and then the headers, by which a loader finds that."""
    programs, sections, program_bytes, program_count, section_bytes, count, of_sections = _HEADER.unpack_from(image)
    places = [sections + index * section_bytes for index in range(count)]
    headers = [_SECTION.unpack_from(image, place) for place in places]
    uses = [(place, of_sections) for place in places]  # each starts with the offset of its name in a table
    for _, kind, start, size, table in headers:
        uses += [(place, table) for place in range(start, start + size, _SYMBOL_BYTES) if kind == _SYMBOLS]
    tables = {index: image[headers[index][2] :][: headers[index][3]] for index in {table for _, table in uses}}
    for place, index in uses:
        strings, (start,) = tables[index], struct.unpack_from("<I", image, place)
        old = strings[start : strings.index(0, start)]
        if old == entry or (old.startswith((b".nv.", b".text.", b".rel")) and old.endswith(b"." + entry)):
            struct.pack_into("<I", image, place, len(strings))
            strings += old.removesuffix(entry) + name + b"\0"
    for index, strings in tables.items():
        struct.pack_into("<QQ", image, places[index] + 24, len(image), len(strings))
        image += strings
    for field, start, size in ((40, sections, count * section_bytes), (32, programs, program_count * program_bytes)):
        image += bytes(-len(image) % 8)
        struct.pack_into("<Q", image, field, len(image) * bool(size))
        image += image[start : start + size]
    return bytes(image)
