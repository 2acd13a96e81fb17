"""`hilt.pack` and `hilt.unpack`. Each works where its array lies, and answers with that library's memory."""

from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.encodings import Blocked, Encoded, Packed, packed_axis, packed_type
from hilt.handles.places import Place
from hilt.manifest.vocabulary import TYPES, integer_range


def pack(x: Any, dtype: object = None, axis: int = -1, *, layout: str | None = None, block: Any = None) -> Any:
    """A `Packed` copy in s4, u4 or b1 along `axis`, or with a `layout` and a `block`, a `Blocked` one.

    A value that does not fit is refused. On a GPU, that check waits for the copy.
    """
    name = None if dtype is None and layout else packed_type(dtype)
    if layout is None and block is not None:
        raise ArgumentError("block is given without a layout")
    place = Place(x)
    shape, own = place.description.shape, place.description.dtype
    if name and place.description.is_complex:
        raise ArgumentError(f"x is complex, and {name} holds whole numbers")
    target: Encoded
    if layout:
        name = name or (own if TYPES[own].bits < 8 else None)
        target = Blocked(None, shape, layout, block, dtype=name)
        length = TYPES[name].bytes_of(target.length) if name else target.length
        target = target.holding(place.new((length,), "u8" if name else own, zeroed=True))
    else:
        assert name
        axis, turned = packed_axis(axis, len(shape)), list(shape)
        turned[axis], turned[-1] = shape[-1], TYPES[name].bytes_of(shape[axis])
        target = Packed(place.new(tuple(turned), "u8").swapaxes(axis, -1), name, shape, axis)
    if not place.copy_to(target, checked=name not in (None, own)):
        low, high = integer_range(target.dtype)
        raise ArgumentError(
            f"x has a value that does not fit {name}, which holds the whole numbers from {low} to {high}"
        )
    return place.native(target)


def unpack(x: Any) -> Any:
    """A plain, row-major copy of a `Packed` or `Blocked` matrix. s4 comes as s8, and u4 and b1 as u8."""
    if not isinstance(x, Encoded):
        raise ArgumentError(f"unpack takes a hilt.Packed or a hilt.Blocked, not a {type(x).__name__}")
    place = Place(x)
    own = place.description.dtype
    target = place.new(x.shape, "s8" if own == "s4" else "u8" if TYPES[own].bits < 8 else own)
    place.copy_to(target, checked=False)
    return place.native(target)
