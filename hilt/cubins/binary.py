"""A compiled kernel, and what a launch must know about it."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from hilt.errors import BuildError
from hilt.manifest.schema import Function


class Parameter(NamedTuple):
    word: str | None  # with none, it is zero
    offset: int
    size: int


class Filled(Struct, frozen=True):
    """An argument whose bytes a user's function makes, from words that lie in a buffer of their own."""

    function: Function
    offset: int
    size: int
    parameters: tuple[Parameter, ...]


class Binary(Struct, frozen=True, omit_defaults=True):
    path: str  # of the cubin or the PTX
    sha256: str
    entry: str
    parameters: tuple[Parameter, ...]
    block: tuple[int, ...]
    shared_memory: int
    # A store has none of these, nor a CUDA kernel's parameters and block. They come from its entry.
    blank: bytes = b""  # all the arguments, with only the constants set
    filled: tuple[Filled, ...] = ()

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
