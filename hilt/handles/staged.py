"""Runs a request with host or foreign arrays: stages them as device arrays, and calls again."""

import functools
import itertools
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.handles import transfers
from hilt.handles.adapters import library_of
from hilt.handles.adapters.base import Description, DeviceAdapter
from hilt.handles.adapters.own import ADAPTER as OWN
from hilt.handles.array import Array, Memory
from hilt.handles.complexes import planes_of, with_planes
from hilt.handles.encodings import Encoded
from hilt.handles.request import Request
from hilt.handles.runner import Arrays, LastCall, Resolve, Runner, Values, adopted
from hilt.handles.streams import KEEPER, follow, stream_number
from hilt.library.driver import Context, is_capturing
from hilt.library.reference import HostArray, without_repeats
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import array_type
from hilt.planner.recipes import Explanation, Recipe


class StagedRunner(Runner):
    def __init__(self, request: Request, last: LastCall, context: Context, resolve: Resolve) -> None:
        """`resolve` gives the runner for the staged arrays."""
        super().__init__(request, last)
        self._context, self._resolve = context, resolve

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        originals = adopted(self.request, arrays, values)
        out, context = originals[2], self._context
        firsts = [planes_of(array)[0] for array in originals]
        resident = [first for first in firsts if not isinstance(first, np.ndarray | int | float | complex | None)]
        lead = library_of(resident[0]) if resident else None
        assert isinstance(lead, DeviceAdapter | None)
        with context:
            if stream is not None:
                number = stream_number(stream)
            else:
                number = lead.stream_of(resident[0], context.index) if lead else 0
            staged = [
                with_planes(lambda plane: self._upload(plane, number), array)
                if (place != 2 or isinstance(array, Encoded)) and _on_host(array)
                else array
                for place, array in enumerate(originals)
            ]
            is_bare = _on_host(staged[2])  # an encoded one has gone up whole, so that its padding comes back
            if is_bare and transfers.is_dense(firsts[2]):
                staged[2] = with_planes(lambda plane: transfers.empty_like(context, plane, number), out)
            elif out is None or is_bare:
                staged[2] = self.request.allocator(lead if lead and out is None else OWN, context)(number)[0]

            runner, values = self._resolve(tuple(staged))
            result = runner.run(tuple(staged), values, number)
            owner = library_of(result)
            if stream is None and isinstance(owner, DeviceAdapter):  # the caller does not know which stream ran
                follow(owner.stream_of(planes_of(result)[0], context.index), number)

            if _on_host(out):
                for target, plane in zip(planes_of(out), planes_of(result), strict=True):
                    if transfers.is_dense(target):
                        transfers.download(plane, number, into=target)
                    else:
                        target[...] = transfers.download(plane, number)
            elif not resident:
                return with_planes(lambda plane: transfers.download(plane, number), result)
            elif not is_capturing(number):  # a foreign library may free on a stream that we know nothing of
                KEEPER.keep(context, number, staged)
        if out is None:
            return result
        library_of(arrays[2]).wrote(planes_of(arrays[2]))
        return arrays[2]

    def _upload(self, array: HostArray, stream: int) -> Array:
        copy = transfers.upload(self._context, without_repeats(array), stream)
        return Array(copy.ptr, _broadcast(copy.description, array.shape), copy.memory)

    def _dry_run(self, arrays: Arrays, values: Values) -> tuple[Runner, Arrays, Values]:
        """The inner runner, with stand-ins for the copies that `run` would make."""
        addresses = itertools.count(1 << 56, 1 << 56)

        def stand_in(is_out: bool, array: HostArray) -> Array:
            stored = without_repeats(array)
            order = "C" if is_out and not transfers.is_dense(stored) else "K"
            strides = np.empty_like(stored, order=order).strides  # type: ignore[call-overload]
            copy = Description(array_type(array.dtype.name), stored.shape, strides, self._context.index)
            return Array(next(addresses), _broadcast(copy, array.shape), Memory())

        staged = [
            with_planes(functools.partial(stand_in, place == 2 and not isinstance(array, Encoded)), array)
            if _on_host(array)
            else array
            for place, array in enumerate(adopted(self.request, arrays, values))
        ]
        runner, values = self._resolve(tuple(staged))
        return runner, tuple(staged), values

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        runner, staged, values = self._dry_run(arrays, values)
        return runner.prepare(staged, values)

    def tune(self, arrays: Arrays, values: Values) -> Recipe | None:
        runner, staged, values = self._dry_run(arrays, values)
        return runner.tune(staged, values)

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        runner, staged, values = self._dry_run(arrays, values)
        return runner.explain(staged, values)


def _on_host(array: Any) -> bool:
    return isinstance(planes_of(array)[0], np.ndarray)


def _broadcast(stored: Description, shape: tuple[int, ...]) -> Description:
    axes = zip(stored.strides, stored.shape, shape, strict=True)
    return replace(stored, shape=shape, strides=tuple(stride * (kept == size) for stride, kept, size in axes))
