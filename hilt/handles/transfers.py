"""Copies between NumPy arrays and the device. Each has ended when it returns."""

import numpy as np
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles.array import Array, empty_on
from hilt.library import driver
from hilt.library.driver import Context, check, cuda
from hilt.library.reference import HostArray, numpy_type
from hilt.manifest.vocabulary import array_type


def is_dense(array: HostArray) -> bool:
    """Whether the array fills one block of memory from its first element on, in any order of axes."""
    order = np.argsort(array.strides)[::-1]
    return bool(array.transpose(order).flags.c_contiguous and array.dtype.isnative)


def empty_like(context: Context, array: HostArray, stream: int) -> Array:
    """With the strides of a dense host array, so that one plain copy moves it."""
    new = empty_on(context, array.shape, array_type(array.dtype.name), stream)
    return Array(new.ptr, replace(new.description, strides=array.strides), new.memory)


def upload(context: Context, array: HostArray, stream: int) -> Array:
    """Keeps the order of the axes. The context must be entered."""
    _refuse_capture(stream)
    if not is_dense(array):
        array = array.astype(array.dtype.newbyteorder("="), order="K")
    copy = empty_like(context, array, stream)
    copy_to_device(copy.ptr, array, stream)
    return copy


def copy_to_device(pointer: int, dense: HostArray, stream: int) -> None:
    if dense.size:
        check(cuda.cuMemcpyHtoDAsync(pointer, dense.ctypes.data, dense.nbytes, stream), "copy to the device")
        driver.synchronize(stream)  # from pinned memory, the copy would still be reading


def download(array: Array, stream: int, into: HostArray | None = None) -> HostArray:
    """`into` must have the array's strides."""
    assert array.device is not None
    dtype = numpy_type(array.dtype)
    with driver.context(array.device):
        _refuse_capture(stream)
        array.memory.await_writes(stream)
        order = np.argsort(array.strides)[::-1]
        if into is None:
            into = np.empty([array.shape[axis] for axis in order], dtype).transpose(np.argsort(order))
        if into.size and _moving_strides(array) == _moving_strides(into):
            check(cuda.cuMemcpyDtoHAsync(into.ctypes.data, array.ptr, into.nbytes, stream), "copy from the device")
        elif into.size:
            into = _download_lines(array, stream)
        driver.synchronize(stream)
    return into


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


def _refuse_capture(stream: int) -> None:
    if driver.is_capturing(stream):
        raise ArgumentError("host arrays cannot be used while a graph is captured: move them to the device first")
