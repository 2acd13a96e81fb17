"""Arithmetic on addresses: where a strided array lies, and whether two of them meet."""

import math
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.manifest.vocabulary import TYPES

_OVERLAP_WORK = 10_000  # the question is NP-complete; past this much search, the answer is taken as yes


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(x in (1, y) for x, y in zip(shape[::-1], target[::-1], strict=False))


def dense_strides(shape: tuple[int, ...], element_bytes: int) -> tuple[int, ...]:
    return tuple(element_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def extent(description: Description) -> tuple[int, int]:
    """The bytes that the array spans, from its first element: the lowest, and one past the highest."""
    description = description.storage or description
    if 0 in description.shape:
        return 0, 0
    reaches = [stride * (size - 1) for size, stride in zip(description.shape, description.strides, strict=True)]
    low = sum(reach for reach in reaches if reach < 0)
    return low, sum(reaches) - low + TYPES[description.dtype].size


class _Exposed:
    def __init__(self, interface: dict[str, object], owner: object) -> None:
        self.__array_interface__, self.owner = interface, owner


def as_words(pointer: int, description: Description, owner: object = None) -> np.ndarray[Any, Any]:
    """The memory as a NumPy array of words of its size, which keeps `owner` alive. Read it only on the host."""
    description = description.storage or description
    size = TYPES[description.dtype].size
    interface = {
        "version": 3,
        "data": (pointer or 256, description.read_only),  # NumPy takes a null pointer to mean something else
        "typestr": "<c16" if size == 16 else f"<u{size}",
        "shape": description.shape,
        "strides": description.strides,
    }
    return np.asarray(_Exposed(interface, owner))


def meet(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    """Exact, so that neighbouring blocks of one matrix do not count."""
    return bool(np.may_share_memory(first, second, max_work=_OVERLAP_WORK))


def check_apart(real: np.ndarray[Any, Any], imag: np.ndarray[Any, Any]) -> None:
    if meet(real, imag):
        raise ArgumentError("out.re and out.im share memory: pass two separate arrays")


def overlaps_itself(description: Description) -> bool:
    """Two elements that meet first differ along some axis, and still meet when moved to the start of those before."""
    words = as_words(1 << 62, description)
    while words.size and words.ndim:
        if meet(words[:1], words[1:]):
            return True
        words = words[0, ...]
    return False
