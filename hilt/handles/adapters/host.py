"""NumPy's arrays."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from hilt.handles.adapters.base import Adapter, Description
from hilt.manifest.vocabulary import array_type


class NumPyAdapter(Adapter):
    @staticmethod
    def probe(array: Any) -> tuple[int, Hashable]:
        return 0, ("numpy", array.shape, array.strides, array.dtype, array.flags.writeable)

    def describe(self, form: Any, role: str) -> Description:
        _, shape, strides, dtype, writeable = form
        return Description(array_type(dtype.name, role), shape, strides, None, read_only=not writeable)

    def adopt(self, array: Any) -> Any:
        return np.asarray(array)


ADAPTER = NumPyAdapter()
