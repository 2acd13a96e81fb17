"""CuPy's arrays. Workspace comes from hilt's pool, because CuPy's knows nothing of graph capture."""

from collections.abc import Hashable
from typing import Any

import cupy

from hilt.errors import OutOfMemoryError
from hilt.handles.adapters.base import Allocate, Description, DeviceAdapter
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TypeName, array_type
lazy from hilt.library.driver import Context

_get_stream = cupy.cuda.get_current_stream


class CuPyAdapter(DeviceAdapter):
    current_stream = staticmethod(lambda device: _get_stream(device).ptr)

    @staticmethod
    def probe(array: Any) -> tuple[int, Hashable]:
        memory = array.data
        return memory.ptr, (array.shape, array.strides, array.dtype, memory.device_id)

    def describe(self, form: Any, role: str) -> Description:
        shape, strides, dtype, device = form
        return Description(array_type(dtype, role), shape, strides, device)

    def allocator(self, shape: tuple[int, ...], dtype: TypeName, context: Context) -> Allocate:
        element = numpy_type(dtype)

        def allocate(_: int) -> tuple[Any, int]:
            try:
                array = cupy.ndarray(shape, element)
            except cupy.cuda.memory.OutOfMemoryError as error:
                raise OutOfMemoryError(str(error)) from None
            return array, array.data.ptr

        return allocate


ADAPTER = CuPyAdapter()
