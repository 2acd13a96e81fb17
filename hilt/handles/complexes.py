"""`hilt.Planar` and `hilt.conj`: complex matrices that are described, and not copied."""

import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

from hilt.handles.encodings import Encoded


class Planar(NamedTuple):
    """A complex array as two real ones of one library, device, type, shape and layout."""

    re: Any
    im: Any


class Conjugated:
    """What `conj` gives. It stands for the conjugate in any call that reads it."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __repr__(self) -> str:
        return f"hilt.conj({self.array!r})"


def conj(array: Any) -> Any:
    """The complex conjugate, as an operand that shares the array's memory."""
    if isinstance(array, numbers.Complex):
        return array.conjugate()
    return array.array if isinstance(array, Conjugated) else Conjugated(array)


def planes_of(array: Any) -> tuple[Any, ...]:
    """The arrays that hold its memory: itself, unless it is one of the above, or packed or blocked."""
    if isinstance(array, Conjugated):
        return planes_of(array.array)
    if isinstance(array, Encoded):
        return (array.data,)
    return array if isinstance(array, Planar) else (array,)


def with_planes(change: Callable[[Any], Any], array: Any) -> Any:
    """The same kind of operand, with each of its planes changed."""
    if isinstance(array, Conjugated):
        return Conjugated(with_planes(change, array.array))
    if isinstance(array, Encoded):
        return array.holding(change(array.data))
    return Planar(*map(change, array)) if isinstance(array, Planar) else change(array)
