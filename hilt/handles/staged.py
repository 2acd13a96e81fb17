"""Runs a request with host or foreign arrays: stages them as device arrays, and calls again."""

import functools
import itertools
from typing import Any

import numpy as np

from hilt.handles import transfers
from hilt.handles.adapters import library_of
from hilt.handles.adapters.base import Adapter, Description, DeviceAdapter
from hilt.handles.adapters.own import ADAPTER as OWN
from hilt.handles.array import Array, Memory
from hilt.handles.complexes import planes_of, with_planes
from hilt.handles.encodings import Encoded
from hilt.handles.panels import Panelled, ResolveWith, bytes_of
from hilt.handles.request import ROLES, Request
from hilt.handles.runner import Arrays, LastCall, Runner, Values, adopted, owner_of
from hilt.handles.streams import KEEPER, follow, stream_number
from hilt.library.driver import Context, is_capturing, synchronize
from hilt.library.reference import HostArray, without_repeats
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import array_type
from hilt.planner import residency
from hilt.planner.recipes import Explanation, Recipe


class StagedRunner(Runner):
    def __init__(
        self, request: Request, last: LastCall, context: Context, resolve: ResolveWith, workspace_limit: int
    ) -> None:
        """`resolve` gives the runner for the staged arrays."""
        super().__init__(request, last)
        self._context, self._resolve = context, functools.partial(resolve, request.options)
        is_plain = request.device is None and not (request.result.storage or "offsets" in request.arrays)
        is_large = is_plain and 0 not in request.shape and bytes_of(request) >= residency.OVERLAPPED_BYTES
        self._panelled = Panelled(request, context, resolve, workspace_limit) if is_large else None

    def run(self, arrays: Arrays, values: Values, stream: Any) -> Any:
        originals, owner = adopted(self.request, arrays, values), owner_of(self.request, arrays)
        with self._context:
            if self._panelled and len(cuts := self._panelled.panels(originals)) > 1:
                transfers.refuse_capture(number := 0 if stream is None else stream_number(stream))
                synchronize(number)  # whose work may be filling a pinned array
                result = self._panelled.run(originals, cuts)
            else:
                result = self._run_whole(originals, owner, stream)
        if arrays[2] is None:
            sources = [plane for array in originals for plane in planes_of(array)]
            return with_planes(lambda plane: owner.native(plane, sources), result)
        library_of(arrays[2]).wrote(planes_of(arrays[2]))
        return arrays[2]

    def _run_whole(self, originals: Arrays, owner: Adapter, stream: Any) -> Any:
        out, context, request = originals[2], self._context, self.request
        firsts = [planes_of(array)[0] for array in originals]
        resident = [first for first in firsts if not isinstance(first, np.ndarray | int | float | complex | None)]
        lead = library_of(resident[0]) if resident else OWN
        assert isinstance(lead, DeviceAdapter)
        if stream is not None:
            number = stream_number(stream)
        else:
            number = lead.stream_of(resident[0], context.index) if resident else 0

        def staging(place: int, array: Any) -> Any:
            # An encoded `out` goes up whole, so that its padding comes back.
            move = transfers.upload_broadcast if place != 2 or isinstance(array, Encoded) else transfers.empty_like
            return with_planes(lambda plane: move(context, plane, number), array) if _on_host(array) else array

        if any(map(_on_host, originals)):
            transfers.refuse_capture(number)
        staged = list(itertools.starmap(staging, enumerate(originals)))
        if out is None:
            usual = lead.allocator(*request.stored, context)

            def allocate(stream: int) -> tuple[Any, Any]:
                own = owner.result_memory(*request.stored, context.index) if resident else None
                return (own, own.ptr) if own else usual(stream)

            staged[2] = request.wrapping(allocate)(number)[0]

        runner, values = self._resolve(tuple(staged))
        result = runner.run(tuple(staged), values, number)
        writer = library_of(result)
        if stream is None and isinstance(writer, DeviceAdapter):  # the caller does not know which stream ran
            follow(writer.stream_of(planes_of(result)[0], context.index), number)

        if _on_host(out):
            for target, plane in zip(planes_of(out), planes_of(result), strict=True):
                transfers.download(plane, number, into=target)
        elif not resident:
            return with_planes(lambda plane: transfers.download(plane, number), result)
        elif not is_capturing(number):  # a foreign library may free on a stream that we know nothing of
            KEEPER.keep(context, number, staged)
        return result

    def _dry_run(self, arrays: Arrays, values: Values) -> tuple[Runner, Arrays, Values]:
        """The inner runner, with stand-ins for the copies that `run` would make, or for those of its first panel."""
        addresses, originals = itertools.count(1 << 56, 1 << 56), adopted(self.request, arrays, values)
        if self._panelled:
            with self._context:
                panel = self._panelled.panels(originals)[0]
            originals = tuple(self._panelled.part(role, x, panel) for role, x in zip(ROLES, originals, strict=False))

        def stand_in(array: HostArray) -> Array:
            stored = without_repeats(array)
            strides = transfers.strides_like(stored)
            copy = Description(array_type(array.dtype.name), stored.shape, strides, self._context.index)
            return Array(next(addresses), transfers.broadcast(copy, array.shape), Memory())

        staged = tuple(with_planes(stand_in, array) if _on_host(array) else array for array in originals)
        runner, values = self._resolve(staged)
        return runner, staged, values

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
