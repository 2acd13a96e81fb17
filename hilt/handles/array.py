"""`hilt.Array`: a matrix that stays on the GPU, for those who have no framework to hold it."""

import math
import operator
import weakref
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError, suggestion
from hilt.handles import dlpack
from hilt.handles.adapters.base import Description
from hilt.handles.encodings import as_shape
from hilt.handles.memory import as_words, dense_strides
from hilt.library.reference import HostArray, numpy_type
from hilt.manifest.vocabulary import FLOAT8, TYPES, TypeName, array_type
lazy from hilt.handles.streams import follow
lazy from hilt.handles.transfers import download
lazy from hilt.library import driver
lazy from hilt.library.driver import Context, Event


class Memory:
    """What views of one allocation share.

    hilt's own memory belongs to the legacy default stream, the only one that nobody can destroy. A write on another
    stream leaves an event, which readers wait for.
    """

    def __init__(self, owner: object = None, stream: int = 0, borrowed: bool = False) -> None:
        self.owner, self.stream, self.borrowed = owner, stream, borrowed
        self._written: Event | None = None

    def note_write(self, stream: int) -> None:
        self._written = Event(stream)
        if self.borrowed:  # its library will read it without asking us
            self._written.hold_back(self.stream)

    def await_writes(self, stream: int) -> None:
        if self._written is not None and not driver.is_capturing(stream):  # a graph cannot wait for outside work
            self._written.hold_back(stream)


class Array:
    """Made by `Handle.to_device`, `Handle.empty`, `Handle.gemm` and `hilt.view`."""

    def __init__(self, ptr: int, description: Description, memory: Memory) -> None:
        self.ptr, self.description, self.memory = ptr, description, memory

    @property
    def shape(self) -> tuple[int, ...]:
        return self.description.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy's are."""
        return self.description.strides

    @property
    def dtype(self) -> TypeName:
        return self.description.dtype

    @property
    def device(self) -> int | None:
        """None for an array of a host handle."""
        return self.description.device

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> Array:  # noqa: N802
        """A view with the last two axes exchanged."""
        return self.swapaxes(-1, -2) if self.ndim > 1 else self

    def swapaxes(self, first: int, second: int) -> Array:
        order = list(range(self.ndim))
        order[first], order[second] = order[second], order[first]
        shape, strides = (tuple(axes[axis] for axis in order) for axes in (self.shape, self.strides))
        return Array(self.ptr, replace(self.description, shape=shape, strides=strides), self.memory)

    def __repr__(self) -> str:
        device = "host" if self.device is None else self.device
        return f"hilt.Array(shape={self.shape}, dtype={self.dtype}, device={device})"

    def numpy(self) -> HostArray:
        """A copy on the host, made once the work that writes the array has ended."""
        if self.device is None:
            return self.as_numpy_view().copy("K")
        return download(self, self.memory.stream)

    def as_numpy_view(self) -> HostArray:
        assert self.device is None
        return as_words(self.ptr, self.description, self).view(numpy_type(self.dtype))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if copy is False:
            raise ValueError("a hilt.Array reaches NumPy only as a copy")
        return np.asarray(self.numpy(), dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """Its stream is the legacy default one, which is made to wait for any other that writes it."""
        if self.device is None or self.dtype in ("bf16", *FLOAT8):
            raise AttributeError("the CUDA array interface has neither host arrays, bf16 nor FP8: use DLPack")
        self._ready_on(0)
        data, typestr = (self.ptr, self.description.read_only), numpy_type(self.dtype).str
        return {
            "version": 3,
            "shape": self.shape,
            "strides": self.strides,
            "typestr": typestr,
            "data": data,
            "stream": 1,
        }

    def _ready_on(self, stream: int) -> None:
        with driver.context(self.device):
            follow(stream, self.memory.stream)
            self.memory.await_writes(stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_pair(self.description)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a hilt.Array is exported only in place; numpy() makes a copy on the host")
        if self.device is not None and stream != -1:
            self._ready_on(stream or 0)
        return dlpack.export(as_words(self.ptr, self.description, self), self.description, max_version)


def empty_on(context: Context, shape: tuple[int, ...], dtype: TypeName, stream: int) -> Array:
    """Row-major, and ready for work on `stream`. The context must be entered."""
    if driver.is_capturing(stream):
        raise ArgumentError("a hilt.Array cannot be made while a graph is captured: make it first, and pass it as out")
    size, memory, pointer = TYPES[dtype].size, Memory(), 0
    if math.prod(shape):
        pointer = context.allocate(math.prod(shape) * size, stream)
        weakref.finalize(memory, context.free_when_idle, pointer).atexit = False
    return Array(pointer, Description(dtype, shape, dense_strides(shape, size), context.index), memory)


def wrap_host(array: HostArray) -> Array:
    description = Description(array_type(array.dtype), array.shape, array.strides, None)
    return Array(array.ctypes.data, description, Memory(array))


def locate(pointer: int, shape: tuple[int, ...]) -> int:
    """The device that holds an address. An empty array is nowhere, so it counts as on the current one."""
    device = driver.current_device() if 0 in shape else driver.device_of(pointer)
    if device is None:
        raise ArgumentError(f"{pointer:#x} is not an address of device memory")
    return device


def view(
    ptr: Any,
    shape: Any,
    dtype: object,
    layout: str = "row",
    ld: int | None = None,
    batch_stride: int | None = None,
) -> Array:
    """Device memory that the caller owns and keeps alive, as a vector, a matrix, or a batch of matrices.

    `ld` is the distance between rows, or columns, and `batch_stride` that between matrices, both in elements.
    For a vector, `ld` is the distance between elements.
    """
    shape, name = as_shape(shape), array_type(dtype)
    if layout not in ("row", "column"):
        raise ArgumentError(f"layout is {layout}{suggestion(layout, ('row', 'column'))}")
    if not 1 <= len(shape) <= 3 or (batch_stride is not None and len(shape) < 3):
        raise ArgumentError(f"shape is {shape}: give (n,), (rows, columns), or (batch, rows, columns) for a batch")
    lines, length = (shape[0], 1) if len(shape) == 1 else shape[-2:] if layout == "row" else shape[:-3:-1]
    try:
        pointer, ld = int(ptr), length if ld is None else operator.index(ld)
        between = ld * lines if batch_stride is None else operator.index(batch_stride)
    except TypeError, ValueError:
        raise ArgumentError("ptr, ld and batch_stride must be integers") from None
    if ld < length or not 0 <= between < 2**56 or ld * lines >= 2**56 or not 0 <= pointer < 2**64:
        raise ArgumentError(
            f"a {layout}-major {shape} view needs ld of at least {length}, and strides and a pointer that can exist;"
            f" ld is {ld}, batch_stride {between} and ptr {pointer:#x}"
        )
    steps = (ld,) if len(shape) == 1 else (between, ld, 1) if layout == "row" else (between, 1, ld)
    strides = tuple(step * TYPES[name].size for step in steps[-len(shape) :])
    return Array(pointer, Description(name, shape, strides, locate(pointer, shape)), Memory())
