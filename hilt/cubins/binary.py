"""A compiled kernel, and what a launch must know about it."""

import hashlib
import re
import struct
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hilt.errors import BuildError


class Parameter(NamedTuple):
    word: str | None  # with none, it is zero
    offset: int
    size: int


class Binary(Struct, frozen=True):
    path: str  # of the cubin or the PTX
    sha256: str
    entry: str
    parameters: tuple[Parameter, ...]
    block: tuple[int, ...]
    shared_memory: int

    def read(self) -> bytes:
        try:
            image = Path(self.path).read_bytes()
        except OSError as error:
            raise BuildError(f"{self.path}: {error.strerror}; reinstall hilt or run `hilt build`") from None
        if digest(image) != self.sha256:
            raise BuildError(f"{self.path} is damaged: its hash has changed; reinstall hilt or run `hilt build`")
        return image


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def ptx_places(ptx: str, entry: str) -> list[tuple[int, int]]:
    """The offset and size of each parameter. They are scalars, so each is aligned to its size."""
    places, end = [], 0
    for bits in re.findall(r"\.param \.[bsuf](\d+) ", ptx.split(f".entry {entry}(")[1].split(")")[0]):
        size = int(bits) // 8
        places.append((end + -end % size, size))
        end = sum(places[-1])
    return places


class Cubin:
    """Reads the few facts that planning needs from a cubin's ELF, with no driver."""

    _EM_CUDA = 190
    _SIZED = 4  # the format of an attribute whose payload follows it
    _PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # EIATTR_KPARAM_INFO and its second version

    def __init__(self, image: bytes) -> None:
        if image[:5] != b"\x7fELF\x02" or image[18:19] != bytes([self._EM_CUDA]):
            raise ValueError("it is not a cubin; make one with `nvcc -cubin`")
        (table, flags, stride, count, names) = struct.unpack_from("<QI6xHHH", image, 40)
        self.capability: int = flags & 0xFF if image[8] < 8 else flags >> 8 & 0xFF  # moved in ABI version 8
        headers = [struct.unpack_from("<I20xQQ", image, table + index * stride) for index in range(count)]
        strings = headers[names][1]
        self._sections = {
            image[strings + name : image.index(0, strings + name)].decode(): image[start : start + size]
            for name, start, size in headers
        }

    @property
    def entries(self) -> list[str]:
        return [name.removeprefix(".nv.info.") for name in self._sections if name.startswith(".nv.info.")]

    def places(self, entry: str) -> list[tuple[int, int]]:
        """The offset and size of each parameter."""
        info, position, places = self._sections[f".nv.info.{entry}"], 0, {}
        while position < len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, position)
            if attribute in (self._PARAMETER, self._LARGE_PARAMETER):
                ordinal, offset, bits = struct.unpack_from("<4xHHI", info, position + 4)
                places[ordinal] = (offset, bits >> 18 if attribute == self._PARAMETER else bits & 0xFFFF)
            position += 4 + (length if form == self._SIZED else 0)
        return [places[ordinal] for ordinal in range(len(places))]
