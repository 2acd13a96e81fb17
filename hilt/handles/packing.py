"""`hilt.pack` and `hilt.unpack`. Each works where its array lies, and answers with that library's memory."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for, library_of
from hilt.handles.adapters.base import Description, DeviceAdapter
from hilt.handles.complexes import planes_of
from hilt.handles.decoding import decoded, encode
from hilt.handles.encodings import Blocked, Encoded, Packed, packed_axis, packed_type
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TYPES, TypeName, integer_range

if TYPE_CHECKING:
    from hilt.handles.copying import Copier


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
    return target


def unpack(x: Any) -> Any:
    """A plain, row-major copy of a `Packed` or `Blocked` matrix. s4 comes as s8, and u4 and b1 as u8."""
    if not isinstance(x, Encoded):
        raise ArgumentError(f"unpack takes a hilt.Packed or a hilt.Blocked, not a {type(x).__name__}")
    place = Place(x)
    own = place.description.dtype
    target = place.new(x.shape, "s8" if own == "s4" else "u8" if TYPES[own].bits < 8 else own)
    place.copy_to(target, checked=False)
    return target


class Place:
    """An array, and the memory beside it."""

    def __init__(self, x: Any) -> None:
        if not isinstance(x, Encoded) and planes_of(x)[0] is not x:
            raise ArgumentError("x is planar or conjugated: pass a plain array")
        if isinstance(x, np.ndarray) and not hasattr(x, "mask") and x.dtype.name not in _NAMES:
            x = x.astype(np.float64, casting="safe") if x.dtype.kind in "iuV" else x  # such as int16, or int4
        if (form := PROBES[type(x)](x)[1]) in (None, complex):
            raise ArgumentError(f"x is {x!r}, and must be an array")
        self.description: Description = adapter_for(type(x)).describe(form, "x")
        self.array = adapter_for(type(x)).adopt(x)

    @functools.cached_property
    def copier(self) -> "Copier":
        from hilt.handles.copying import Copier

        library = library_of(self.array)
        assert isinstance(library, DeviceAdapter)
        assert self.description.device is not None
        return Copier(library, self.array, self.description.device)

    def new(self, shape: tuple[int, ...], dtype: TypeName, zeroed: bool = False) -> Any:
        if self.description.device is None:
            return np.zeros(shape, numpy_type(dtype))
        return self.copier.new(shape, dtype, zeroed)

    def copy_to(self, target: Any, checked: bool) -> bool:
        """Whether every value fits, which is taken for granted unless `checked`."""
        if self.description.device is not None:
            return self.copier.copy_to(target, checked)
        values = decoded(self.array) if isinstance(self.array, Encoded) else self.array
        if checked and values.size:
            low, high = integer_range(target.dtype)
            is_whole = values.dtype.kind in "biu" or (values == np.rint(values)).all()
            if not (is_whole and low <= float(values.min()) and float(values.max()) <= high):
                return False
        if isinstance(target, Encoded):
            encode(values, target)
        else:
            target[...] = values
        return True


_NAMES = {element.long_name for element in TYPES.values() if element.bits >= 8}
