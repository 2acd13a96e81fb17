"""Runs a large product of NumPy arrays a panel at a time. Each is multiplied while its neighbours are copied."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hilt.handles import transfers
from hilt.handles.array import empty_on
from hilt.handles.complexes import Planar, planes_of, with_planes
from hilt.handles.encodings import Encoded
from hilt.handles.memory import meet
from hilt.handles.options import Options
from hilt.handles.request import ROLES, USUAL_ROLES, Request
from hilt.handles.runner import Arrays, Runner, Values
from hilt.handles.streams import KEEPER
from hilt.library import driver, timer
from hilt.library.reference import numpy_type, without_repeats
from hilt.manifest.vocabulary import FLOATS, TYPES, is_complex
from hilt.planner.residency import Axis, Panel, Resident, axes_of, panels

ResolveWith = Callable[[Options, Arrays], tuple[Runner, Values]]

_USABLE = 0.85  # of the free memory, which comes in pieces
_LEAST_WORKSPACE_SHARE = 3  # a split of f32 takes 1.5 times its inputs


class Panelled:
    """For a request whose arrays are all on the host, with a plain result and no offsets."""

    def __init__(self, request: Request, context: driver.Context, resolve: ResolveWith, workspace_limit: int) -> None:
        self._request, self._context, self._resolve, self._limit = request, context, resolve, workspace_limit
        batch = tuple(range(-len(request.batch), 0))
        has_rows, has_columns = (len(request.arrays[role].shape) > 1 for role in "ab")
        self._axes = axes_of(len(batch), has_rows, has_columns)
        self._sizes: dict[Axis, int] = dict(zip((*batch, *"mnk"), (*request.batch, *request.sizes), strict=True))
        if request.options.batch_invariant:  # whose order of sums depends on these
            del self._sizes["n"], self._sizes["k"]
        if request.arrays["b"].dtype not in FLOATS or request.result.planar or request.options.operation:
            self._sizes.pop("k", None)  # only plain floats can hand their sums on as C

    def panels(self, arrays: Arrays) -> list[Panel]:
        sizes, residents = dict(self._sizes), []
        result = np.broadcast_to(np.empty((), numpy_type(self._request.dtype)), self._request.shape)
        for role, array in zip(ROLES, (*arrays[:2], result, *arrays[3:]), strict=False):
            planes = [x if role == "out" else without_repeats(x) for x in planes_of(array) if isinstance(x, np.ndarray)]
            if planes:
                axes = frozenset(
                    self._moving(role, (array if isinstance(array, Encoded) else planes[0]).shape).values()
                )
                sizes = {
                    axis: size for axis, size in sizes.items() if not (isinstance(array, Encoded) and axis in axes)
                }
                residents.append(
                    Resident(sum(x.nbytes for x in planes) << (role == "out" and self._request.planar), axes)
                )
        usable = _USABLE * self._context.free_bytes()
        return panels(sizes, residents, max(usable - self._limit, usable / _LEAST_WORKSPACE_SHARE))

    def _moving(self, role: str, shape: tuple[int, ...]) -> dict[int, Axis]:
        """By its own axes, counted from the end."""
        pairs = zip(range(-1, -len(shape) - 1, -1), reversed(self._axes.get(role, ())), strict=False)
        return {place: axis for place, axis in pairs if shape[place] > 1}

    def part(self, role: str, array: Any, panel: Panel) -> Any:
        if not isinstance(first := planes_of(array)[0], np.ndarray) or isinstance(array, Encoded):
            return array
        index, mode = [slice(None)] * first.ndim, self._request.modes.get(role)
        for place, axis in self._moving(role, first.shape).items():
            if axis in panel:
                shift = mode.grain[place] if mode and place >= -2 else 0
                index[place] = slice(panel[axis].start >> shift, panel[axis].stop >> shift)
        return with_planes(lambda plane: plane[(*index, ...)], array)

    def run(self, arrays: Arrays, cuts: list[Panel]) -> Any:
        """Gives `out`, or a new result. The context must be entered."""
        request, out = self._request, arrays[2]
        inputs = [x for place, array in enumerate(arrays) if place != 2 for x in planes_of(array)]
        # A later panel must not read what an earlier one wrote.
        is_aliased = out is not None and any(
            isinstance(x, np.ndarray) and meet(x, y) and not (x is y and _only_as_c(x, arrays))
            for x in inputs
            for y in planes_of(out)
        )
        target = out
        if out is None or is_aliased:
            new = functools.partial(np.empty, request.shape, numpy_type(request.dtype))
            target = Planar(new(), new()) if request.planar else new()
        with timer.new_stream() as stream:
            waiting: list[tuple[Any, Any]] = []
            for panel, result in self._products(arrays, cuts, stream):
                self._collect(waiting)
                waiting.append((result, self.part("out", target, panel)))
            self._collect(waiting)
        for plane, copy in zip(planes_of(out), planes_of(target), strict=True) if is_aliased else ():
            plane[...] = copy
        return out if is_aliased else target

    def _collect(self, waiting: list[tuple[Any, Any]]) -> None:
        while waiting:
            for plane, into in zip(*map(planes_of, waiting.pop()), strict=True):
                transfers.download(plane, driver.LEGACY_STREAM, into)
        KEEPER.release_finished()

    def _products(self, arrays: Arrays, cuts: list[Panel], stream: int) -> Iterator[tuple[Panel, Any]]:
        """Each panel of D, once its work is queued. A part that the last panel had too is not copied again."""
        request, kept, sums = self._request, dict[str, tuple[object, Any]](), None
        for panel in cuts:
            staged: list[Any] = [None] * len(arrays)
            is_first, is_last = "k" not in panel or panel["k"].start == 0, "k" not in panel
            is_last = is_last or panel["k"].stop >= self._sizes["k"]
            for place, (role, array) in enumerate(zip(ROLES, arrays, strict=False)):
                if role != "out" and (is_first or role != "c") and (is_last or role != "bias"):
                    part = self.part(role, array, panel)
                    key = [(x.ctypes.data, x.shape) for x in planes_of(part) if isinstance(x, np.ndarray)]
                    if kept.get(role, (None,))[0] != key:
                        kept.pop(role, None)
                        kept[role] = (key, with_planes(self._uploaded, part) if key else part)
                    staged[place] = kept[role][1]
            options = request.options._replace(out_dtype=request.dtype)
            if not is_first:
                staged[3], staged[USUAL_ROLES - 1] = sums, 1.0
            if not is_last:
                wide = request.dtype if is_complex(request.dtype) else TYPES[request.dtype].accumulator
                options = options._replace(out_dtype=wide, activation=None, clamp=None)
            shape = planes_of(self.part("out", np.broadcast_to(0, request.shape), panel))[0].shape
            new = functools.partial(empty_on, self._context, shape, options.out_dtype, driver.LEGACY_STREAM)
            staged[2] = Planar(new(), new()) if request.planar else new()
            runner, values = self._resolve(options, tuple(staged))
            if sums is not None:  # so that copies run at most one panel ahead of the work
                driver.synchronize(stream)
                KEEPER.release_finished()
            result = runner.run(tuple(staged), values, stream)
            sums = None if is_last else result
            if is_last:
                yield panel, result

    def _uploaded(self, array: Any) -> Any:
        return transfers.upload_broadcast(self._context, array, driver.LEGACY_STREAM)


def _only_as_c(x: Any, arrays: Arrays) -> bool:
    return not any(x is y for place, array in enumerate(arrays) if place not in (2, 3) for y in planes_of(array))


def bytes_of(request: Request) -> int:
    """No fewer than its arrays take."""
    arrays = {**request.arrays, "out": request.result}.values()
    return sum(TYPES[x.dtype].bytes_of(math.prod(x.shape)) << x.planar for x in arrays)
