"""Runs the pack step on its own, from one device array to new ones."""

import functools
import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles import transfers
from hilt.handles.adapters import PROBES, adapter_for, library_of
from hilt.handles.adapters.base import DeviceAdapter
from hilt.handles.adapters.own import ADAPTER as OWN
from hilt.handles.array import empty_on
from hilt.handles.complexes import planes_of
from hilt.handles.operands import operand_of
from hilt.handles.streams import KEEPER, follow
from hilt.library import driver
from hilt.library.calls import Address
from hilt.library.driver import check, cuda
from hilt.library.launch import run_once
from hilt.library.reference import HostArray
from hilt.library.registry import Registry
from hilt.manifest.vocabulary import FLOATS, TYPES, TypeName, is_narrow, type_name
from hilt.planner.batches import folded
from hilt.planner.problem import Flags, Operand, Problem, Unfit, alignment_of
from hilt.planner.ranking import Planner
from hilt.planner.stand_ins import launches_of

_MISFIT = Flags(*[Address("workspace", 0)] * 3)


@functools.cache
def _planner(index: int) -> Planner:
    return Planner(Registry(), driver.context(index).device)


class Copier:
    """It works on the source's stream."""

    def __init__(self, library: DeviceAdapter, source: Any, device: int) -> None:
        self._library, self._source, self._context = library, source, driver.context(device)
        self._stream = library.stream_of(planes_of(source)[0], device)

    def new(self, shape: tuple[int, ...], dtype: TypeName, zeroed: bool = False) -> Any:
        with self._context:
            array, pointer = self._library.allocator(shape, dtype, self._context)(self._stream)
            if zeroed and (size := math.prod(shape) * TYPES[dtype].size):
                check(cuda.cuMemsetD8Async(pointer, 0, size, self._stream), "clear device memory")
        return array

    def uploaded(self, values: HostArray) -> Any:
        """A row-major copy, which has ended when this returns."""
        array = self.new(values.shape, type_name(values.dtype.name))
        with self._context:
            transfers.copy_to_device(self._context, PROBES[type(array)](array)[0], values, self._stream)
        return array

    def downloaded(self) -> HostArray:
        _, source = matrix_of("a", self._source)
        with self._context:
            copy = empty_on(self._context, tuple(self._source.shape), source.dtype, self._stream)
        self.copy_to(copy, checked=False, casts=source.dtype not in FLOATS)
        return transfers.download(copy, self._stream)

    def copy_to(self, target: Any, checked: bool, casts: bool = False) -> bool:
        """Whether every value fits. Only if `checked` does it wait to know. A copy that `casts` wraps integers."""
        (at_source, a), (at_target, d) = matrix_of("a", self._source), matrix_of("d", target)
        is_plain_copy = a.dtype == d.dtype and not (casts or d.blocks or is_narrow(a.dtype))
        if a.conjugate or d.conjugate or d.negate or (a.negate and not is_plain_copy):
            raise ArgumentError("an array is a lazily negated or conjugated view: resolve it first")
        if 0 in a.shape:
            return True
        if not (a.blocks or d.blocks):
            whole = folded(Problem(a, replace(a, strides=d.strides), d))
            a, d = whole.a, whole.d
        planner, stream, context = _planner(self._context.index), self._stream, self._context
        try:
            route = planner.router.cast if casts else lambda *pair: planner.router.pack(*pair, roomy=False)[1]
            steps = [route(*pair) for pair in launches_of([(a, d)])]
        except Unfit as reason:
            raise ArgumentError(f"x is {a.dtype}, which cannot be copied into {d.dtype} here: {reason}") from None
        steps = [replace(step, problem=replace(step.problem, flags=_MISFIT if checked else None)) for step in steps]
        with context:
            misfit = transfers.upload(context, np.zeros(1, np.float32), stream) if checked else None
            self._library.await_writes(planes_of(self._source)[0], stream)
            owner: Any = library_of(written := planes_of(target)[0])
            follow(stream, home := owner.stream_of(written, context.index))
            owner.await_writes(written, stream)
            slots = {"a": at_source, "d": at_target, "workspace": misfit.ptr if misfit else 0}
            run_once(context, planner.calls(steps), slots, stream)
            if (OWN in (owner, self._library) or home != stream) and not driver.is_capturing(stream):
                if not owner.note_write(written, stream):
                    follow(home, stream)
                KEEPER.keep(context, stream, (self._source, target))
        return not (misfit and transfers.download(misfit, stream).any())


def matrix_of(buffer: str, array: Any) -> tuple[int, Operand]:
    address, form = PROBES[type(array)](array)
    description = adapter_for(type(array)).describe(form, "x")
    shape = (1,) * (3 - len(description.shape)) + description.shape
    return address, operand_of("x", buffer, description, shape, alignment_of(address))
