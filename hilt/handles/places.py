"""An array of any library, with the means to make new ones beside it and to copy into those."""

import functools
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for, library_of
from hilt.handles.adapters.base import Adapter, Description, DeviceAdapter
from hilt.handles.complexes import planes_of, with_planes
from hilt.handles.decoding import decoded, encode
from hilt.handles.encodings import Encoded
from hilt.handles.memory import overlaps_itself
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TypeName, integer_range
lazy from hilt.handles.copying import Copier


def description_of(x: Any, role: str) -> Description:
    if not isinstance(x, Encoded) and planes_of(x)[0] is not x:
        raise ArgumentError(f"{role} is planar or conjugated: pass a plain array")
    if (form := PROBES[type(x)](x)[1]) in (None, complex):
        raise ArgumentError(f"{role} is {x!r}, and must be an array")
    return _described(adapter_for(type(x)), form, role)


@functools.lru_cache(4096)
def _described(adapter: Adapter, form: Any, role: str) -> Description:
    return adapter.describe(form, role)


class Place:
    def __init__(self, x: Any) -> None:
        if isinstance(x, np.ndarray) and x.dtype.name in ("int4", "uint4"):  # of ml_dtypes, which has a byte for each
            x = x.astype(np.int8)
        self.description, self.array = description_of(x, "x"), adapter_for(type(x)).adopt(x)
        self._library = library_of(x)

    def native(self, made: Any) -> Any:
        """What was made beside it on the host, as its own library's."""
        return with_planes(self._library.native, made) if self.description.device is None else made

    @functools.cached_property
    def copier(self) -> Copier:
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


def cast(x: Any, dtype: TypeName, out: Any = None) -> Any:
    """As NumPy's `astype` within a kind, or to a wider one. A new array is of the same library, where `x` lies."""
    place, library = Place(x), library_of(x if out is None else out)
    shape, device = place.description.shape, place.description.device
    if out is None and device is None:
        return library.native(place.array.astype(numpy_type(dtype)))
    if out is None:
        target = library.result_memory(shape, dtype, device) or place.new(shape, dtype)
        place.copier.copy_to(target, checked=False, casts=True)
        return library.native(target, [place.array])
    given = description_of(out, "out")
    if given.shape != shape or given.read_only or given.storage or overlaps_itself(given):
        raise ArgumentError(f"out is {given}, and must be a plain, writable array of the product's shape {shape}")
    if given.device not in (None, device):
        raise ArgumentError(f"out is on device {given.device}, and must be beside a and b, or of the product's type")
    if given.device is None:
        values = place.array if device is None else place.copier.downloaded()
        np.copyto(library.adopt(out), values, "unsafe")
    else:
        place.copier.copy_to(library.adopt(out), checked=False, casts=True)
    library.wrote((out,))
    return out
