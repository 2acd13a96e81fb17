"""What every way of running a request has in common."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for
from hilt.handles.adapters.base import Adapter, Description
from hilt.handles.request import ROLES, Request
from hilt.manifest.schema import Operation
from hilt.planner.recipes import Explanation

# Each of these has one item for each of `request.ROLES`.
Arrays = tuple[Any, ...]
Values = tuple[Any, ...]  # an array's address, or a scalar's value
Forms = tuple[Hashable, ...]

Key = TypeVar("Key")
Item = TypeVar("Item")


def read(arrays: Arrays) -> tuple[Values, Forms]:
    """The part of a call that is done every time, whatever is cached."""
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
    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        """Selects and loads now what `run` would. Returns the main operation, or None for an empty product."""


Resolve = Callable[[Arrays], tuple[Runner, Values]]  # under options that are fixed


class BoundedCache(dict[Key, Item]):
    """Forgets its oldest item. Reading is a plain dict's, which keeps a hit cheap."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._lock = capacity, threading.Lock()

    def add(self, key: Key, item: Item) -> Item:
        with self._lock:
            if len(self) >= self._capacity and key not in self:
                del self[next(iter(self))]
            self[key] = item
        return item


def adopted(arrays: Arrays, adapters: Sequence[Adapter | None]) -> Arrays:
    """Each array as NumPy's or a device library's, and each scalar on the host as a float."""
    found = [adapter.adopt(array) if adapter else array for array, adapter in zip(arrays, adapters, strict=True)]
    for place in (5, 6):
        if isinstance(found[place], np.ndarray):
            found[place] = float(found[place].item())
        elif found[place] is not None and adapters[place] is None:
            found[place] = float(found[place])
    return tuple(found)


def describe(arrays: Arrays, forms: Forms) -> dict[str, Description]:
    """By role, of those arguments that are arrays."""
    found = {}
    for role, array, form in zip(ROLES, arrays, forms, strict=True):
        if form is not None:
            found[role] = adapter_for(type(array)).describe(form, role)
        elif role in ("a", "b"):
            raise _not_an_array(role, array)
    return found


def _not_an_array(role: str, value: object) -> ArgumentError:
    return ArgumentError(f"{role} is {value!r}, and must be an array")
