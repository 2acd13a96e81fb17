"""Reads and writes packed and blocked matrices whose data is a NumPy array."""

import numpy as np

from hilt.handles.encodings import Blocked, Encoded, Packed, split_axes
from hilt.library.reference import HostArray, numpy_type
from hilt.manifest.vocabulary import TYPES, TypeName, integer_range


def from_bytes(data: HostArray, dtype: TypeName) -> HostArray:
    """Every element that they hold along their last axis, as s8 or u8."""
    bits, sign = TYPES[dtype].bits, -integer_range(dtype)[0]
    elements = data.view(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1
    signed: HostArray = (elements ^ sign).view(numpy_type(dtype)) - sign
    return signed.reshape(*data.shape[:-1], data.shape[-1] * 8 // bits)


def to_bytes(values: HostArray, dtype: TypeName) -> HostArray:
    """Along the last axis. Spare bits are zeros."""
    bits, count = TYPES[dtype].bits, 8 // TYPES[dtype].bits
    data = np.zeros((*values.shape[:-1], -(-values.shape[-1] // count)), np.uint8)
    for place in range(count):
        own = values[..., place::count].astype(numpy_type(dtype)).view(np.uint8) & (1 << bits) - 1
        data[..., : own.shape[-1]] |= own << bits * place
    return data


def _blocks_of(matrix: Encoded) -> tuple[HostArray, HostArray, HostArray]:
    """All its elements in a row, a view of those as its whole blocks, and a copy of those as a matrix."""
    flat = matrix.data.reshape(-1)
    flat = from_bytes(flat, matrix.dtype) if matrix.encoding.dtype else flat
    shape, strides = split_axes(matrix.encoding)
    blocks = np.lib.stride_tricks.as_strided(flat, shape, [stride * flat.itemsize for stride in strides])
    return flat, blocks, blocks.copy().reshape(*shape[:-4], shape[-4] * shape[-3], shape[-2] * shape[-1])


def decoded(matrix: Encoded) -> HostArray:
    if isinstance(matrix, Packed):
        along = from_bytes(matrix.data.swapaxes(matrix.axis, -1), matrix.dtype)
        return along[..., : matrix.shape[matrix.axis]].swapaxes(matrix.axis, -1)
    return _blocks_of(matrix)[2][..., : matrix.shape[-2], : matrix.shape[-1]]


def encode(values: HostArray, into: Encoded) -> None:
    """The values must fit."""
    if isinstance(into, Packed):
        into.data.view(np.uint8).swapaxes(into.axis, -1)[...] = to_bytes(values.swapaxes(into.axis, -1), into.dtype)
        return
    assert isinstance(into, Blocked)
    flat, blocks, whole = _blocks_of(into)
    whole[..., : values.shape[-2], : values.shape[-1]] = values
    blocks[...] = whole.reshape(blocks.shape)
    if into.encoding.dtype:
        into.data.reshape(-1).view(np.uint8)[...] = to_bytes(flat, into.dtype)
