"""DLPack capsules, in and out. The structures are those of dlpack.h, version 1."""

import ctypes
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.handles.memory import dense_strides
from hilt.manifest.vocabulary import TYPES, TypeName

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_CODES: dict[TypeName, int] = {
    "s8": 0,
    "s32": 0,
    "s64": 0,
    "s16": 0,
    "u8": 1,
    "u16": 1,
    "u32": 1,
    "u64": 1,
    "f16": 2,
    "f32": 2,
    "f64": 2,
    "bf16": 4,
    "c64": 5,
    "c128": 5,
    "bool": 6,
    "e4m3": 10,
    "e5m2": 12,
}
_READ_ONLY = 1 | 2  # the second flag marks a copy, in which a result would be lost
_LEGACY_STREAM = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor inside, and its flags."""
    name = _name_of(capsule)
    address = _pointer_of(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), 0
    versioned = _Versioned.from_address(address)
    if name != b"dltensor_versioned" or versioned.major != 1:
        raise ArgumentError("an array gave a DLPack capsule that is used up, or not of version 1")
    return versioned.tensor, versioned.flags


def borrow(array: Any) -> tuple[object, int, Description]:
    """A capsule, and the address and description of its array, which is ready on the legacy default stream.

    The capsule is not consumed: its own destructor releases the array.
    """
    try:
        # With no stream, JAX would make the host wait.
        order = {"stream": _LEGACY_STREAM} if array.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED) else {}
        try:
            capsule = array.__dlpack__(max_version=(1, 0), **order)
        except TypeError:  # the protocol's way to meet a producer from before version 1
            capsule = array.__dlpack__(**order)
    except BufferError as error:
        raise ArgumentError(f"a {type(array).__name__} cannot be exported through DLPack: {error}") from None
    tensor, flags = _open(capsule)
    if tensor.device_type not in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        raise ArgumentError(f"an array is on DLPack device type {tensor.device_type}, neither the host nor CUDA")
    found = (tensor.code, tensor.bits, tensor.lanes)
    dtype = next((name for name, code in _CODES.items() if found == (code, 8 * TYPES[name].size, 1)), None)
    if dtype is None:
        raise ArgumentError(f"an array has DLPack type code {found[0]} of {found[1]} bits; use {', '.join(_CODES)}")
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape, 1)
    strides = tuple(step * TYPES[dtype].size for step in steps)
    device = tensor.device_id if tensor.device_type in (CUDA, CUDA_MANAGED) else None
    description = Description(dtype, shape, strides, device, read_only=bool(flags & _READ_ONLY))
    return capsule, tensor.data + tensor.byte_offset, description


def export(words: np.ndarray[Any, Any], description: Description, max_version: tuple[int, int] | None) -> object:
    """A capsule for the memory that `words` views in a type that NumPy has.

    NumPy makes it, and never reads the data. That way the deleter is C, and safe on any thread and at exit.
    """
    capsule = words.__dlpack__(max_version=max_version)
    tensor, _ = _open(capsule)
    tensor.code = _CODES[description.dtype]
    tensor.device_type, tensor.device_id = device_pair(description)
    return capsule


def device_pair(description: Description) -> tuple[int, int]:
    return (CPU, 0) if description.device is None else (CUDA, description.device)
