"""Large copies between NumPy arrays and the device, through pinned buffers on several threads.

The driver would stage pageable memory on one thread, at a fifth of the bus's speed.
"""

import ctypes
import functools
import itertools
import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from hilt.library import driver
from hilt.library.driver import Context, check, cuda
from hilt.library.reference import HostArray

LEAST_BYTES = 2**22  # below this the driver's own copy is as fast
BUFFER_BYTES = 2**23  # of each thread
MOST_THREADS = 12
_LEAST_SLAB = 2**20

Slab = tuple[Any, ...]


def slabs(shape: tuple[int, ...], most: int) -> Iterator[Slab]:
    """Indices that cut a row-major array into runs of at most so many elements, in order."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    step = most // math.prod(shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        yield from ((*outer, slice(start, start + step)) for start in range(0, shape[axis], step))


class Lanes(threading.local):
    """Each thread's buffer and stream, made when it first copies, and kept."""

    def __init__(self) -> None:
        self.lane: tuple[HostArray, int] | None = None


class Bus:
    def __init__(self, context: Context) -> None:
        self._context, self._lanes = context, Lanes()
        cores = os.process_cpu_count() or 1
        self._count = min(cores, MOST_THREADS)
        self._threads = ThreadPoolExecutor(self._count, "hilt-copy")

    def copy(self, host: HostArray, pointer: int, to_device: bool) -> None:
        """The device's side is row-major, and no work may be using it. The copy has ended when this returns."""
        size = min(max(host.nbytes // self._count + 1, _LEAST_SLAB), BUFFER_BYTES)
        parts = [host[slab] for slab in slabs(host.shape, -(-size // host.itemsize))]
        starts = itertools.accumulate((part.nbytes for part in parts), initial=pointer)
        jobs = [self._threads.submit(self._copy, *pair, to_device) for pair in zip(parts, starts, strict=False)]
        try:
            for job in jobs:
                job.result()
        finally:  # after an interrupt, no thread may go on with memory that is about to be freed
            wait([job for job in jobs if not job.cancel()])

    def _copy(self, part: HostArray, pointer: int, to_device: bool) -> None:
        with self._context, driver.beside_capture():
            buffer, stream = self._lanes.lane = self._lanes.lane or _new_lane()
            if part.dtype.isnative and part.itemsize <= 8:  # NumPy copies its own types fastest
                part = part.view(f"u{part.itemsize}")
            staged = buffer[: part.nbytes].view(part.dtype.newbyteorder("=")).reshape(part.shape)
            if to_device:
                np.copyto(staged, part)
                check(cuda.cuMemcpyHtoDAsync(pointer, staged.ctypes.data, part.nbytes, stream), "copy to the device")
            else:
                check(cuda.cuMemcpyDtoHAsync(staged.ctypes.data, pointer, part.nbytes, stream), "copy from the device")
            driver.synchronize(stream)
            if not to_device:
                np.copyto(part, staged)


def _new_lane() -> tuple[HostArray, int]:
    address = int(check(cuda.cuMemHostAlloc(BUFFER_BYTES, 0), "pin host memory"))
    return np.ctypeslib.as_array((ctypes.c_uint8 * BUFFER_BYTES).from_address(address)), driver.new_stream()


@functools.cache
def bus_of(context: Context) -> Bus:
    return Bus(context)
