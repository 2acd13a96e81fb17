"""Any other array that offers DLPack or the CUDA array interface."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles import dlpack
from hilt.handles.adapters.base import Adapter, Description
from hilt.handles.array import Array, Memory, locate
from hilt.handles.memory import dense_strides
from hilt.manifest.vocabulary import TYPES, array_type


class ForeignAdapter(Adapter):
    def imported(self, array: Any) -> Array:
        return _imported(array)

    def probe(self, array: Any) -> tuple[int, Hashable]:
        return 0, (self.imported(array).description,)

    def describe(self, form: Any, role: str) -> Description:
        description: Description = form[0]
        return description

    def adopt(self, array: Any) -> Any:
        imported = self.imported(array)
        return imported.as_numpy_view() if imported.device is None else imported


def _imported(array: Any) -> Array:
    if hasattr(array, "__dlpack__"):
        capsule, pointer, description = dlpack.borrow(array)
        return Array(pointer, description, Memory(capsule, borrowed=True))
    interface = getattr(array, "__cuda_array_interface__", None)
    if interface is None:
        raise ArgumentError(
            f"a {type(array).__name__} is not an array: pass a NumPy, PyTorch, CuPy, JAX or hilt array,"
            " or anything with DLPack or __cuda_array_interface__"
        )
    if interface.get("mask") is not None:
        raise ArgumentError("an array has a mask, which would be ignored")
    dtype, shape = array_type(np.dtype(interface["typestr"]), "an array's type"), tuple(interface["shape"])
    pointer, read_only = interface["data"]
    strides = tuple(interface.get("strides") or dense_strides(shape, TYPES[dtype].size))
    description = Description(dtype, shape, strides, locate(pointer, shape), read_only=bool(read_only))
    return Array(pointer, description, Memory(array, interface.get("stream") or 0, borrowed=True))


ADAPTER = ForeignAdapter()
