"""What every way of running a request has in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for, library_of
from hilt.handles.adapters.base import Adapter, Description
from hilt.handles.complexes import planes_of
from hilt.handles.memory import check_apart
from hilt.handles.request import ROLES, USUAL_ROLES, Request
from hilt.handles.scales import SCALES
from hilt.library.reference import HostArray, widened, without_repeats
from hilt.manifest.schema import Operation
from hilt.planner.recipes import Explanation, Recipe

# Each of these has one item for each of `request.ROLES`.
Arrays = tuple[Any, ...]
Values = tuple[Any, ...]  # an array's address, or a scalar's value
Forms = tuple[Hashable, ...]


def read(arrays: Arrays) -> tuple[Values, Forms]:
    """The part of a call that is done every time, whatever is cached."""
    if len(arrays) > USUAL_ROLES:
        return _read_all(arrays)
    a, b, out, c, bias, alpha, beta = arrays
    at_a, form_a = PROBES[type(a)](a)
    at_b, form_b = PROBES[type(b)](b)
    at_out, form_out = PROBES[type(out)](out)
    if form_out is None and out is not None:
        raise _not_an_array("out", out)
    if c is None and bias is None and beta is None and type(alpha) is float:
        return (at_a, at_b, at_out, 0, 0, alpha, 0), (form_a, form_b, form_out, None, None, None, None)
    at_c, form_c = PROBES[type(c)](c)
    at_bias, form_bias = PROBES[type(bias)](bias)
    if form_c is None and c is not None:
        raise _not_an_array("c", c)
    if form_bias is None and bias is not None:
        raise _not_an_array("bias", bias)
    if alpha is None:
        raise ArgumentError("alpha is None: give a number, or leave it out")
    alpha, form_alpha = PROBES[type(alpha)](alpha)
    beta, form_beta = (float(c is not None), None) if beta is None else PROBES[type(beta)](beta)
    if c is None and (beta or form_beta):
        raise ArgumentError("beta is given without c: pass c, and out=c as well to update it in place")
    values = (at_a, at_b, at_out, at_c, at_bias, alpha, beta)
    return values, (form_a, form_b, form_out, form_c, form_bias, form_alpha, form_beta)


def _read_all(arrays: Arrays) -> tuple[Values, Forms]:
    """A scale that is a number has the form `float`."""
    values, forms = read(arrays[:USUAL_ROLES])
    for role, array in zip(ROLES[USUAL_ROLES:], arrays[USUAL_ROLES:], strict=True):
        value, form = PROBES[type(array)](array)
        if form is complex or (form is None and array is not None and role == "offsets"):
            raise ArgumentError(f"{role} is {array!r}, and must be an array" + " or a real number" * (role in SCALES))
        values, forms = (*values, value), (*forms, float if form is None and array is not None else form)
    return values, forms


class LastCall(threading.local):
    operation: Operation | None = None


class Runner(ABC):
    """Runs calls that all have one request. Threads can share it."""

    def __init__(self, request: Request, last: LastCall) -> None:
        self.request, self._last = request, last

    @abstractmethod
    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any: ...

    def shortcut(self, arrays: Arrays, values: Values, otherwise: Callable[..., Any]) -> Callable[..., Any] | None:
        """A cheaper way in for calls that have these scalars and no stream, if there is one.

        It takes a plan's arguments, and passes them to `otherwise` unless the arrays have the forms of these.
        """
        return None

    @abstractmethod
    def explain(self, arrays: Arrays, values: Values) -> Explanation: ...

    @abstractmethod
    def tune(self, arrays: Arrays, values: Values) -> Recipe | None: ...

    @abstractmethod
    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        """Selects and loads now what `run` would. Returns the main operation, or None for an empty product."""


Member = tuple[Runner, Arrays, Values]  # of a list of products
Resolve = Callable[[Arrays], tuple[Runner, Values]]  # under options that are fixed


class BoundedCache[Key, Item](dict[Key, Item]):
    """Forgets its oldest item. Reading is a plain dict's, which keeps a hit cheap."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()

    def add(self, key: Key, item: Item) -> Item:
        with self._lock:
            if len(self) >= self._capacity and key not in self:
                del self[next(iter(self))]
            self[key] = item
        return item


def adopted(request: Request, arrays: Arrays, values: Values) -> Arrays:
    """Each array as NumPy's or a device library's, and each scalar on the host as a Python number."""
    found: list[Any] = [
        adapter_for(type(array)).adopt(array) if role in request.arrays else None
        for role, array in zip(ROLES, arrays, strict=False)
    ]
    if found[2] is not None and request.planar and isinstance(found[2].re, np.ndarray):
        check_apart(*found[2])
    for place in (5, 6):
        if isinstance(found[place], np.ndarray):
            found[place] = PROBES[complex](widened(found[place]).item())[0]
        elif found[place] is None:
            found[place] = values[place]
    for place in range(USUAL_ROLES, len(found)):
        if isinstance(found[place], np.ndarray) and ROLES[place] in SCALES:
            found[place] = np.broadcast_to(without_repeats(found[place]).astype(np.float32), found[place].shape)
        elif isinstance(found[place], np.ndarray):
            _check_offsets(found[place], request.shape[0])
        elif ROLES[place] in request.numbers:
            found[place] = values[place]
    return tuple(found)


def owner_of(request: Request, arrays: Arrays) -> Adapter:
    """The library of the result: that of the first device operand, or else of the first that is not NumPy's."""
    given = [(request.arrays[role], x) for role, x in zip(ROLES, arrays, strict=False) if role in request.arrays]
    others = (x for _, x in given if not isinstance(planes_of(x)[0], np.ndarray))
    return library_of(next((x for array, x in given if array.device is not None), next(others, arrays[0])))


def _check_offsets(offsets: HostArray, rows: int) -> None:
    """Those on the host, where that needs no sync."""
    if (offsets[0] < 0) | (offsets[1:] < offsets[:-1]).any() | (offsets[-1] > rows):
        raise ArgumentError(
            f"offsets are each group's end row, so they must rise from 0 to at most the {rows} rows of a"
        )


def describe(arrays: Arrays, forms: Forms) -> dict[str, Description]:
    """By role, of those arguments that are arrays."""
    found = {}
    for role, array, form in zip(ROLES, arrays, forms, strict=False):
        if form not in (None, complex, float):
            found[role] = adapter_for(type(array)).describe(form, role)
        elif role in ("a", "b") or (form and role not in ("alpha", "beta", *SCALES)):
            raise _not_an_array(role, array)
    return found


def _not_an_array(role: str, value: object) -> ArgumentError:
    return ArgumentError(f"{role} is {value!r}, and must be an array")
