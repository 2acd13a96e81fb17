"""`hilt.Packed` and `hilt.Blocked`, around the arrays of any other adapter."""

import math
from collections.abc import Hashable
from typing import Any

from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for
from hilt.handles.adapters.base import Adapter, Description
from hilt.handles.encodings import Encoded, Encoding, span_of_blocks
from hilt.handles.memory import dense_strides
from hilt.manifest.vocabulary import TYPES


class EncodedAdapter(Adapter):
    @staticmethod
    def probe(array: Any) -> tuple[Any, Hashable]:
        address, form = PROBES[type(array.data)](array.data)
        kind: Any = type(array.data)
        return address, (kind, form, array.encoding)

    def describe(self, form: Any, role: str) -> Description:
        kind, inner, encoding = form
        data = None if inner in (None, complex) else adapter_for(kind).describe(inner, role)
        if data is None or data.storage or data.planar or data.conjugate or data.negate:
            raise ArgumentError(f"{role}.data must be a plain array, with no lazy negation or conjugation")
        if encoding.dtype and data.dtype not in ("u8", "s8"):
            raise ArgumentError(f"{role}.data is {data.dtype}, and must be bytes: view it as uint8")
        return described(encoding, data, role)

    def adopt(self, array: Encoded) -> Any:
        return array.holding(adapter_for(type(array.data)).adopt(array.data))


def described(encoding: Encoding, data: Description, role: str) -> Description:
    dtype = encoding.dtype or data.dtype
    bits, strides, blocks = TYPES[dtype].bits, encoding.strides, encoding.blocks or None
    if encoding.axis:
        strides = tuple(stride * 8 // bits for stride in data.strides)
        if data.strides[encoding.axis] == 1 or data.shape[encoding.axis] <= 1:
            strides = tuple(1 if axis == encoding.axis else x for axis, x in enumerate(strides, -len(strides)))
        else:  # each byte is a block
            blocks = tuple((8 // bits, 1) if axis == encoding.axis else (1, 0) for axis in (-2, -1))
    else:
        steps = zip(data.shape, data.strides, dense_strides(data.shape, TYPES[data.dtype].size), strict=True)
        if 0 not in data.shape and any(size > 1 and stride != dense for size, stride, dense in steps):
            raise ArgumentError(f"{role}.data is not contiguous: pass the flat memory that holds the blocks")
        if (has := math.prod(data.shape) * TYPES[data.dtype].bits // bits) < span_of_blocks(encoding):
            raise ArgumentError(f"{role}.data holds {has} elements, and its blocks span {span_of_blocks(encoding)}")
    return replace(data, dtype=dtype, shape=encoding.shape, strides=strides, storage=data, blocks=blocks, parts=None)


ADAPTER = EncodedAdapter()
