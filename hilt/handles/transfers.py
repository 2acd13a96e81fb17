"""Copies between NumPy arrays and the device. Each has ended when it returns."""

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles import pinned
from hilt.handles.adapters.base import Description
from hilt.handles.array import Array, empty_on
from hilt.handles.memory import dense_strides
from hilt.library import driver
from hilt.library.driver import Context, check, cuda
from hilt.library.reference import HostArray, numpy_type, without_repeats
from hilt.manifest.vocabulary import array_type


def _order(strides: tuple[int, ...]) -> list[int]:
    """The axes, outermost first."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def strides_like(array: HostArray) -> tuple[int, ...]:
    """Of a dense array with its axes in the same order."""
    order = _order(array.strides)
    steps = dict(zip(order, dense_strides(array.transpose(order).shape, array.itemsize), strict=True))
    return tuple(steps[axis] for axis in range(array.ndim))


def empty_like(context: Context, array: HostArray, stream: int) -> Array:
    new = empty_on(context, array.shape, array_type(array.dtype.name), stream)
    return Array(new.ptr, replace(new.description, strides=strides_like(array)), new.memory)


def upload(context: Context, array: HostArray, stream: int) -> Array:
    """Keeps the order of the axes. The context must be entered."""
    refuse_capture(stream)
    copy = empty_like(context, array, stream)
    copy_to_device(context, copy.ptr, array.transpose(_order(array.strides)), stream)
    return copy


def upload_broadcast(context: Context, array: HostArray, stream: int) -> Array:
    """What the array repeats is copied once."""
    copy = upload(context, without_repeats(array), stream)
    return Array(copy.ptr, broadcast(copy.description, array.shape), copy.memory)


def broadcast(stored: Description, shape: tuple[int, ...]) -> Description:
    axes = zip(stored.strides, stored.shape, shape, strict=True)
    return replace(stored, shape=shape, strides=tuple(stride * (kept == size) for stride, kept, size in axes))


def copy_to_device(context: Context, pointer: int, array: HostArray, stream: int) -> None:
    """As a row-major array."""
    if array.nbytes >= pinned.LEAST_BYTES:
        driver.synchronize(stream)
        pinned.bus_of(context).copy(array, pointer, to_device=True)
    elif array.size:
        dense = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        check(cuda.cuMemcpyHtoDAsync(pointer, dense.ctypes.data, dense.nbytes, stream), "copy to the device")
        driver.synchronize(stream)  # from pinned memory, the copy would still be reading


def download(array: Array, stream: int, into: HostArray | None = None) -> HostArray:
    """A new array keeps the order of the axes."""
    assert array.device is not None
    dtype, order = numpy_type(array.dtype), _order(array.strides)
    with (context := driver.context(array.device)):
        refuse_capture(stream)
        array.memory.await_writes(stream)
        dense = np.empty([array.shape[axis] for axis in order], dtype)  # whose pages cost nothing until written
        result = dense.transpose(np.argsort(order).tolist())
        target = result if into is None else into
        if dense.size and _moving_strides(array) != _moving_strides(result):
            result = _download_lines(array, stream)
        elif dense.nbytes >= pinned.LEAST_BYTES:
            driver.synchronize(stream)
            pinned.bus_of(context).copy((result := target).transpose(order), array.ptr, to_device=False)
        elif dense.size:
            check(cuda.cuMemcpyDtoHAsync(dense.ctypes.data, array.ptr, dense.nbytes, stream), "copy from the device")
        driver.synchronize(stream)
    if result is not target:
        target[...] = result
    return target


def _moving_strides(array: Array | HostArray) -> list[int]:
    return [stride for size, stride in zip(array.shape, array.strides, strict=True) if size > 1]


def _download_lines(array: Array, stream: int) -> HostArray:
    """For what `hilt.view` makes: evenly spaced lines of contiguous elements, with gaps that are not ours to read."""
    dtype = numpy_type(array.dtype)
    if array.ndim > 1 and array.strides[-1] != dtype.itemsize:
        return _download_lines(array.T, stream).swapaxes(-1, -2)
    shape, strides = (array.shape, array.strides) if array.ndim > 1 else ((*array.shape, 1), (*array.strides, 0))
    result = np.empty(shape, dtype)
    copy = cuda.CUDA_MEMCPY2D()
    copy.srcMemoryType, copy.dstMemoryType = (
        cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE,
        cuda.CUmemorytype.CU_MEMORYTYPE_HOST,
    )
    copy.Height, copy.WidthInBytes = shape[-2], shape[-1] * dtype.itemsize
    copy.srcPitch, copy.dstPitch = max(strides[-2], copy.WidthInBytes), copy.WidthInBytes
    for index, matrix in enumerate(result.reshape(-1, *shape[-2:])):
        copy.srcDevice, copy.dstHost = array.ptr + index * strides[0], matrix.ctypes.data
        check(cuda.cuMemcpy2DAsync(copy, stream), "copy from the device")
    return result.reshape(array.shape)


def refuse_capture(stream: int) -> None:
    if driver.is_capturing(stream):
        raise ArgumentError("host arrays cannot be used while a graph is captured: move them to the device first")
