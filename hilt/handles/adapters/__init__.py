"""One adapter for each kind of array. A library's adapter is imported when its first array is seen."""

import functools
import importlib
import numbers
from collections.abc import Callable, Hashable
from typing import Any

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Adapter
from hilt.handles.complexes import planes_of

Probe = Callable[[Any], tuple[Any, Hashable]]

_MODULES = {
    "numpy.ndarray": "host",
    "torch.Tensor": "pytorch",
    "cupy.ndarray": "cupy_",
    "jax": "jax_",  # any of its classes, whose names change between versions
    "hilt.handles.array.Array": "own",
    "hilt.handles.complexes.Planar": "complexes",
    "hilt.handles.complexes.Conjugated": "complexes",
    "hilt.handles.encodings.Encoded": "encoded",
}
MATCHED: set[type] = set()  # the types seen so far whose adapter has a `matcher`


def _adapter_for(kind: type) -> Adapter:
    names = [f"{base.__module__}.{base.__qualname__}" for base in kind.__mro__]
    if "numpy.ma.MaskedArray" in names or "numpy.ma.core.MaskedArray" in names:
        raise ArgumentError("a masked array's mask would be ignored: pass x.filled(0) or x.data")
    names += [name.partition(".")[0] for name in names]
    module = next((_MODULES[name] for name in names if name in _MODULES), "foreign")
    adapter: Adapter = importlib.import_module(f"{__name__}.{module}").ADAPTER
    if module == "pytorch":
        MATCHED.add(kind)
    return adapter


adapter_for: Callable[[type], Adapter] = functools.cache(_adapter_for)


def library_of(array: Any) -> Adapter:
    """The adapter of the arrays that hold its memory."""
    return adapter_for(type(planes_of(array)[0]))


class _Probes(dict[type, Probe]):
    """By type, a function that gives an argument's address, or its value, and its form."""

    def __missing__(self, kind: type) -> Probe:
        is_number = issubclass(kind, numbers.Complex) or any(base.__name__ == "generic" for base in kind.__mro__)
        self[kind] = _probe_number if is_number else adapter_for(kind).probe
        return self[kind]


def _probe_number(value: Any) -> tuple[complex, Hashable]:
    """A complex number has a form, so that each request decides once whether it may have one."""
    return (complex(value), complex) if getattr(value, "imag", 0) else (real_number(value), None)


def real_number(value: Any) -> float:
    try:
        if isinstance(value, str | bytes) or getattr(value, "imag", 0) != 0:
            raise TypeError
        return float(getattr(value, "real", value))
    except TypeError, ValueError, OverflowError:
        raise ArgumentError(f"{value!r} is not a real number that float64 can hold") from None


PROBES = _Probes({type(None): lambda _: (0, None)})
