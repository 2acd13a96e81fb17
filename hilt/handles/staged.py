"""Runs a request with host or foreign arrays: stages them as device arrays, and calls again."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.handles import transfers
from hilt.handles.adapters import adapter_for
from hilt.handles.adapters.base import Adapter, Description, DeviceAdapter
from hilt.handles.array import Array, Memory, empty_on
from hilt.handles.request import Request
from hilt.handles.runner import Arrays, LastCall, Resolve, Runner, Values, adopted
from hilt.handles.streams import KEEPER, follow, stream_number
from hilt.library.driver import Context, is_capturing
from hilt.library.reference import HostArray, without_repeats
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import type_name
from hilt.planner.recipes import Explanation


class StagedRunner(Runner):
    def __init__(
        self, request: Request, last: LastCall, adapters: Sequence[Adapter | None], context: Context, resolve: Resolve
    ) -> None:
        """`resolve` gives the runner for the staged arrays."""
        super().__init__(request, last)
        self._adapters, self._context, self._resolve = adapters, context, resolve

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        originals = adopted(arrays, self._adapters)
        out, context = originals[2], self._context
        resident = [array for array in originals if not isinstance(array, np.ndarray | float | None)]
        lead = adapter_for(type(resident[0])) if resident else None
        with context:
            if stream is not None:
                number = stream_number(stream)
            else:
                number = lead.stream_of(resident[0], context.index) if isinstance(lead, DeviceAdapter) else 0
            staged = [
                self._upload(array, number) if isinstance(array, np.ndarray) and place != 2 else array
                for place, array in enumerate(originals)
            ]
            if isinstance(out, np.ndarray) and transfers.is_dense(out):
                staged[2] = transfers.empty_like(context, out, number)
            elif out is None and isinstance(lead, DeviceAdapter):
                staged[2] = lead.allocator(self.request.shape, self.request.dtype, context)(number)[0]
            elif out is None or isinstance(out, np.ndarray):
                staged[2] = empty_on(context, self.request.shape, self.request.dtype, number)

            runner, values = self._resolve(tuple(staged))
            result = runner.run(tuple(staged), values, number)
            owner = adapter_for(type(result))
            if stream is None and isinstance(owner, DeviceAdapter):  # the caller does not know which stream ran
                follow(owner.stream_of(result, context.index), number)

            if isinstance(out, np.ndarray):
                if transfers.is_dense(out):
                    transfers.download(result, number, into=out)
                else:
                    out[...] = transfers.download(result, number)
            elif not resident:
                return transfers.download(result, number)
            elif not is_capturing(number):  # a foreign library may free on a stream that we know nothing of
                KEEPER.keep(context, number, staged)
        if adapter := self._adapters[2]:
            adapter.wrote(arrays[2:3])
        return result if out is None else arrays[2]

    def _upload(self, array: HostArray, stream: int) -> Array:
        copy = transfers.upload(self._context, without_repeats(array), stream)
        return Array(copy.ptr, _broadcast(copy.description, array.shape), copy.memory)

    def _dry_run(self, arrays: Arrays) -> tuple[Runner, Arrays, Values]:
        """The inner runner, with stand-ins for the copies that `run` would make."""
        staged = list(adopted(arrays, self._adapters))
        for place, array in enumerate(staged):
            if isinstance(array, np.ndarray):
                stored = without_repeats(array)
                order = "C" if place == 2 and not transfers.is_dense(stored) else "K"
                strides = np.empty_like(stored, order=order).strides  # type: ignore[call-overload]
                copy = Description(type_name(array.dtype.name), stored.shape, strides, self._context.index)
                staged[place] = Array((place + 1) << 56, _broadcast(copy, array.shape), Memory())
        runner, values = self._resolve(tuple(staged))
        return runner, tuple(staged), values

    def prepare(self, arrays: Arrays, values: Values) -> Operation | None:
        runner, staged, values = self._dry_run(arrays)
        return runner.prepare(staged, values)

    def explain(self, arrays: Arrays, values: Values) -> Explanation:
        runner, staged, values = self._dry_run(arrays)
        return runner.explain(staged, values)


def _broadcast(stored: Description, shape: tuple[int, ...]) -> Description:
    axes = zip(stored.strides, stored.shape, shape, strict=True)
    return replace(stored, shape=shape, strides=tuple(stride * (kept == size) for stride, kept, size in axes))
