"""Launches whose arguments are packed once, so that a repeated call only binds what has changed."""

import ctypes
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hilt.cubins.binary import Binary, Parameter
from hilt.cubins.functions import filler
from hilt.library.calls import SLOTS, Address, Call, Scalar, TiledMap
from hilt.library.driver import Context, check, cuda

_launch = cuda.cuLaunchKernelEx
_replace_address = cuda.cuTensorMapReplaceAddress
_END, _BUFFER_POINTER, _BUFFER_SIZE = 0, 1, 2  # CU_LAUNCH_PARAM_*
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_MAP_TYPES = {1: "UINT8", 2: "UINT16", 4: "UINT32", 8: "UINT64"}
_SWIZZLES = {0: "NONE", 32: "32B", 64: "64B", 128: "128B"}


class Program:
    """A recipe's launches. The driver reads their buffers during `launch`, so each thread needs its own."""

    def __init__(self, context: Context, calls: Iterable[tuple[Call, Binary]]) -> None:
        self._cells: list[tuple[Any, int, int]] = []  # where an argument lives, its slot, and an offset
        self._maps: list[_Map] = []
        self._fillers: list[Callable[[], None]] = []
        self._buffers: list[Any] = []
        self._parameters: list[tuple[memoryview, Call, Binary]] = []
        self._launches = [self._pack(call, binary, context.load(binary, call.operation.name)) for call, binary in calls]
        self._stream = 0

    def _pack(self, call: Call, binary: Binary, function: Any) -> tuple[Any, Any, int, str]:
        """One buffer for all the parameters, which the driver copies faster than a list of them."""
        buffer, address = self._buffer(call, binary.parameters, binary.blank)
        size = ctypes.c_size_t(len(buffer))
        extra = (ctypes.c_void_p * 5)(_BUFFER_POINTER, address, _BUFFER_SIZE, ctypes.addressof(size), _END)
        self._buffers += [size, extra]
        self._parameters.append((buffer, call, binary))
        for filled in binary.filled:
            self._fillers.append(filler(call.operation, filled, self._buffer(call, filled.parameters)[0], buffer))
        return _configure(call, binary), function, ctypes.addressof(extra), call.operation.name

    def _buffer(self, call: Call, parameters: Sequence[Parameter], blank: bytes = b"") -> tuple[memoryview, int]:
        """With the values that never change, and its address."""
        size = len(blank) or max((offset + size for _, offset, size in parameters), default=0)
        storage = (ctypes.c_char * (size + _MAP_ALIGNMENT))()
        first_map = next((offset for _, offset, size in parameters if size == _MAP_BYTES), 0)
        start = -(ctypes.addressof(storage) + first_map) % _MAP_ALIGNMENT
        buffer, address = memoryview(storage).cast("B")[start : start + size], ctypes.addressof(storage) + start
        buffer[: len(blank)] = blank
        for word, offset, length in parameters:
            value = call.arguments[word] if word else 0
            cell: Any = buffer[offset : offset + length]
            if isinstance(value, int):
                cell[:] = value.to_bytes(length, "little", signed=True)
            elif isinstance(value, float):
                cell.cast("f" if length == 4 else "d")[0] = value
            elif isinstance(value, Address):
                self._cells.append((cell.cast("Q"), SLOTS.index(value.buffer), value.offset))
            elif isinstance(value, Scalar):
                self._cells.append((cell.cast("f" if length == 4 else "d"), SLOTS.index(value.name), 0))
            else:
                self._maps.append(_Map(value, address + offset))
        return buffer, address

    def bind(self, slots: Sequence[Any]) -> None:
        """`slots` holds an address or a number for each name in `SLOTS`."""
        for cell, slot, offset in self._cells:
            cell[0] = slots[slot] + offset
        for tensor_map in self._maps:
            if slots[tensor_map.slot] != tensor_map.base:
                tensor_map.move(slots[tensor_map.slot])
        for fill in self._fillers:
            fill()

    def as_row(self) -> NDArray[np.uint8]:
        """The arguments of its only launch, as they are now bound, in the form of a list's table."""
        ((parameters, call, binary),) = self._parameters
        return np.frombuffer(parameters, np.uint8)[_row_sources(binary, call.arguments["table.stride"])]

    def launch(self, stream: int) -> None:
        if stream != self._stream:
            for configuration, *_ in self._launches:
                configuration.hStream = cuda.CUstream(stream)
            self._stream = stream
        for configuration, function, extra, name in self._launches:
            result = _launch(configuration, function, 0, extra)
            if result[0]:
                check(result, f"launch {name}")


@functools.cache
def _row_sources(binary: Binary, length: int) -> NDArray[np.intp]:
    """For each byte of a row, its place among the parameters. All but the tensor maps have eight bytes there."""
    places = [offset + byte % size for _, offset, size in binary.parameters for byte in range(max(size, 8))]
    return np.resize(places, length)


def run_once(context: Context, calls: Iterable[tuple[Call, Binary]], slots: Mapping[str, float], stream: int) -> None:
    program = Program(context, calls)
    program.bind([slots.get(name, 0) for name in SLOTS])
    program.launch(stream)


class _Map:
    """A tensor map among a kernel's parameters. It is encoded once its buffer has an address."""

    def __init__(self, tiled: TiledMap, place: int) -> None:
        self._tiled, self._place = tiled, place
        self._encoded: Any = None
        self.slot, self.base = SLOTS.index(tiled.address.buffer), 0

    def move(self, base: int) -> None:
        self.base, address = 0, base + self._tiled.address.offset
        if self._encoded is None:
            encoded = _encode(self._tiled, address)
            ctypes.memmove(self._place, encoded.getPtr(), _MAP_BYTES)
            self._encoded = cuda.CUtensorMap(self._place)
        elif (result := _replace_address(self._encoded, address))[0]:
            check(result, "move a tensor map")
        self.base = base


def _encode(tiled: TiledMap, address: int) -> Any:
    element = "TFLOAT32" if tiled.round_to_tf32 else _MAP_TYPES[tiled.element_bytes]
    encoded = cuda.cuTensorMapEncodeTiled(
        getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
        len(tiled.sizes),
        address,
        [cuda.cuuint64_t(size) for size in tiled.sizes],
        [cuda.cuuint64_t(stride) for stride in tiled.strides],
        [cuda.cuuint32_t(size) for size in tiled.box],
        [cuda.cuuint32_t(1)] * len(tiled.sizes),
        cuda.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(cuda.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{_SWIZZLES[tiled.swizzle]}"),
        getattr(cuda.CUtensorMapL2promotion, f"CU_TENSOR_MAP_L2_PROMOTION_L2_{tiled.fetched_bytes}B"),
        cuda.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,  # which fills with zeros
    )
    return check(encoded, f"encode {tiled}")


def _configure(call: Call, binary: Binary) -> Any:
    configuration = cuda.CUlaunchConfig()
    configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ = call.grid
    configuration.blockDimX, configuration.blockDimY, configuration.blockDimZ = (*binary.block, 1, 1)[:3]
    configuration.sharedMemBytes = binary.shared_memory
    attributes = []
    if call.cluster != (1, 1, 1):
        cluster = cuda.CUlaunchAttribute()
        cluster.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster.value.clusterDim.x, cluster.value.clusterDim.y, cluster.value.clusterDim.z = call.cluster
        attributes.append(cluster)
    if call.operation.launch.dependent:
        dependent = cuda.CUlaunchAttribute()
        dependent.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        dependent.value.programmaticStreamSerializationAllowed = 1
        attributes.append(dependent)
    configuration.attrs, configuration.numAttrs = attributes, len(attributes)
    return configuration
