"""Reads the few facts that planning needs from a cubin, with no driver."""

import math
import struct
from collections.abc import Iterator

_EM_CUDA = 190
_SIZED = 4  # the format of an attribute whose payload follows it
_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # EIATTR_KPARAM_INFO and its second version
_MOST_THREADS, _EXACT_THREADS = 0x05, 0x10  # EIATTR_MAX_THREADS and EIATTR_REQNTID
_IS_ENTRY = 0x10  # STO_CUDA_ENTRY


class Cubin:
    """Raises `ValueError` for anything else."""

    def __init__(self, image: bytes) -> None:
        if image[:5] != b"\x7fELF\x02" or image[18:19] != bytes([_EM_CUDA]):
            raise ValueError("it is not a cubin; make one with `nvcc -cubin`")
        try:
            self._read(image)
        except struct.error, LookupError, ValueError:
            raise ValueError("it is cut short or damaged") from None

    def _read(self, image: bytes) -> None:
        (table, flags, stride, count, names) = struct.unpack_from("<QI6xHHH", image, 40)
        self.capability: int = flags & 0xFF if image[8] < 8 else flags >> 8 & 0xFF  # moved in ABI version 8
        headers = [struct.unpack_from("<I20xQQ", image, table + index * stride) for index in range(count)]
        strings = image[headers[names][1] :]
        sections = {_text(strings, name): image[start : start + size] for name, start, size in headers}
        symbols = struct.iter_unpack("<IxB18x", sections[".symtab"])
        entries = [_text(sections[".strtab"], name) for name, other in symbols if other & _IS_ENTRY]
        self._attributes = {entry: list(_attributes(sections[f".nv.info.{entry}"])) for entry in entries}

    @property
    def entries(self) -> list[str]:
        return list(self._attributes)

    def places(self, entry: str) -> list[tuple[int, int]]:
        """The offset and size of each parameter."""
        found = (
            (*struct.unpack_from("<4xHHI", payload), attribute)
            for attribute, payload in self._attributes[entry]
            if attribute in (_PARAMETER, _LARGE_PARAMETER)
        )
        return [
            (offset, bits >> 18 if kind == _PARAMETER else bits & 0xFFFF) for _, offset, bits, kind in sorted(found)
        ]

    def threads(self, entry: str) -> range:
        """How many a block may have."""
        for attribute, payload in self._attributes[entry]:
            if attribute in (_MOST_THREADS, _EXACT_THREADS):
                most = math.prod(struct.unpack_from("<III", payload))
                return range(most if attribute == _EXACT_THREADS else 1, most + 1)
        return range(1, 1025)


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode()


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, position)
        yield attribute, info[position + 4 : (position := position + 4 + (length if form == _SIZED else 0))]
