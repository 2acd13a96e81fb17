"""Arrays on a handle's device with NaN, or set bits, all around them, so that a stray read or write shows."""

from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.handles.array import Array
from hilt.handles.complexes import planes_of
from hilt.handles.decoding import decoded, to_bytes
from hilt.handles.encodings import Packed
from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, joined, numpy_type
from hilt.manifest.vocabulary import PACKED, TYPES, TypeName
from hilt.planner.problem import round_up

_BAND = 4096  # elements before and after


class Guarded:
    def __init__(self, handle: Handle, values: HostArray, placement: str) -> None:
        """`placement` is `row` or `column`, then any of these words.

        `aligned`: lines padded to whole 16 bytes. `odd`: an odd distance between lines, and an odd start.
        `scattered`: every other element, backwards along each line. `+3`: a start so many elements later.
        """
        order, *manners = placement.split()
        turned = order == "column" and values.ndim > 1
        shape = values.swapaxes(-1, -2).shape if turned else values.shape
        step = -2 if "scattered" in manners else 1
        line, vector = shape[-1] * abs(step), max(8, 16 // values.itemsize)
        line = round_up(line, vector) + vector if "aligned" in manners else (line + 1) | 1 if "odd" in manners else line
        steps = [step]
        for size in reversed(shape[:-1]):
            steps, line = [line, *steps], line * size
        if turned:
            steps[-2:] = steps[:-3:-1]
        start = _BAND + ("odd" in manners) + (2 * shape[-1] if step < 0 else 0)
        start += sum(int(word) for word in manners if word.startswith("+"))
        self._window = (values.shape, values.dtype, start * values.itemsize, tuple(s * values.itemsize for s in steps))

        self._before = np.full((start + line + _BAND) * values.itemsize, 255, np.uint8).view(values.dtype)
        self._view(self._before)[...] = values
        self._buffer = handle.to_device(self._before)
        shape, _, offset, strides = self._window
        description = replace(self._buffer.description, shape=shape, strides=strides)
        self.array = Array(self._buffer.ptr + offset, description, self._buffer.memory)

    def _view(self, buffer: HostArray) -> HostArray:
        shape, dtype, offset, strides = self._window
        return np.ndarray(shape, dtype, buffer.view(np.uint8), offset, strides)

    def read(self) -> tuple[HostArray, int]:
        """The array's values now, and how many bytes around it have changed."""
        after = self._buffer.numpy()
        values = self._view(after).copy()
        self._view(after)[...] = self._view(self._before)
        return values, int(np.count_nonzero(after.view(np.uint8) != self._before.view(np.uint8)))


def guarded_as(handle: Handle, values: HostArray, dtype: TypeName, placement: str) -> Any:
    """A `Guarded`, or for a packed type a `Packed` of one, along the contiguous axis and with its spare bits set."""
    if dtype not in PACKED:
        return Guarded(handle, values.astype(numpy_type(dtype)), placement)
    axis = -2 if placement.startswith("column") else -1
    lines = values.swapaxes(axis, -1)
    spare = np.full((*lines.shape[:-1], -lines.shape[-1] % (8 // TYPES[dtype].bits)), 15, lines.dtype)
    data = to_bytes(np.concatenate([lines, spare], axis=-1), dtype).swapaxes(axis, -1)
    return Packed(data, dtype, values.shape, axis).holding(Guarded(handle, data, placement))


def read_back(placed: Any) -> tuple[HostArray, int]:
    """`Guarded.read`, for planar and packed ones too."""
    planes, strays = zip(*(guarded.read() for guarded in planes_of(placed)), strict=True)
    if isinstance(placed, Packed):
        return decoded(placed.holding(planes[0])), strays[0]
    return joined(*planes) if len(planes) > 1 else planes[0], sum(strays)
