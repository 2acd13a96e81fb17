"""hilt's own arrays."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from hilt.handles.adapters.base import Allocate, Description, DeviceAdapter
from hilt.handles.array import Array, empty_on, wrap_host
from hilt.manifest.vocabulary import TypeName
lazy from hilt.library.driver import Context


class ArrayAdapter(DeviceAdapter):
    @staticmethod
    def probe(array: Array) -> tuple[int, Hashable]:
        return array.ptr, array.description

    def describe(self, form: Any, role: str) -> Description:
        description: Description = form
        return description

    def adopt(self, array: Array) -> Any:
        return array.as_numpy_view() if array.device is None else array

    def native(self, result: Any, sources: Iterable[Any] = ()) -> Any:
        return wrap_host(result) if isinstance(result, np.ndarray) else result

    def stream_of(self, array: Array, device: int) -> int:
        return array.memory.stream

    def await_writes(self, array: Array, stream: int) -> None:
        array.memory.await_writes(stream)

    def note_write(self, array: Array, stream: int) -> bool:
        array.memory.note_write(stream)
        return True

    def allocator(self, shape: tuple[int, ...], dtype: TypeName, context: Context) -> Allocate:
        def allocate(stream: int) -> tuple[Any, int]:
            array = empty_on(context, shape, dtype, stream)
            return array, array.ptr

        return allocate


ADAPTER = ArrayAdapter()
