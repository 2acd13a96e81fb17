"""Stands in for cuda-python's functions, and holds their arguments to the driver's rules. Its memory is the host's."""

import ctypes
import struct
import threading

import numpy as np
from cuda.bindings import driver as cuda

from hilt.library.device import H100
from hilt.library.reference import numpy_type
from hilt.library.registry import Registry
from hilt.manifest.vocabulary import ACTIVATIONS, TYPES
from hilt.manifest.words import WORDS
from tests.simulator.launch import Launch
from tests.simulator.views import Scattered

OK = cuda.CUresult.CUDA_SUCCESS
CONTEXT = 0x1000
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": H100.multiprocessors,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": H100.shared_memory,
    "L2_CACHE_SIZE": H100.cache,
    "CLOCK_RATE": 1980000,
    "MEMORY_CLOCK_RATE": 2619000,
    "GLOBAL_MEMORY_BUS_WIDTH": 5120,
}
DOES_NOTHING = [
    "cuInit",
    "cuFuncSetAttribute",
    "cuMemPoolSetAttribute",
    "cuStreamSynchronize",
    "cuCtxSynchronize",
    "cuEventRecord",
    "cuEventDestroy",
    "cuEventQuery",
    "cuEventSynchronize",
    "cuStreamWaitEvent",
    "cuMemPoolCreate",
    "cuThreadExchangeStreamCaptureMode",
    "cuStreamIsCapturing",
    "cuCtxGetDevice",
    "cuEventCreate",
    "cuMemPoolGetAttribute",
    "cuStreamDestroy",
]


class TensorMap(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("element", ctypes.c_uint64),
        ("sizes", ctypes.c_uint64 * 3),
        ("strides", ctypes.c_uint64 * 2),
        ("lines", ctypes.c_uint64),  # of the box
    )


def unpacked(buffer, parameters):
    arguments = {}
    for word, offset, size in parameters:
        if WORDS.get(word) == "map":
            arguments[word] = TensorMap.from_buffer_copy(buffer, offset)
        else:
            code = {4: "f", 8: "d"} if WORDS.get(word) == "scalar" else {4: "i", 8: "q"}
            arguments[word] = struct.unpack_from(code[size], buffer, offset)[0]
    return arguments


class Stack(threading.local):
    def __init__(self):
        self.contexts = [0]


class Simulator:
    def __init__(self):
        self.blocks, self.kernels, self.activations, self.stack = {}, {}, {}, Stack()
        self.pinned, self.homes = [], {}

    def install(self):
        for name in DOES_NOTHING:
            setattr(cuda, name, lambda *_: (OK, 0))
        for name in dir(self):
            if name.startswith("cu"):
                setattr(cuda, name, getattr(self, name))
        from hilt.library import launch  # which keeps the functions that it finds

        find_binary, pack, filler, words = Registry.binary, launch.Program._pack, launch.filler, {}

        def binary(registry, operation, device):
            self.activations |= {name: registry.activation(name) for name in {*operation.activations} - {*ACTIVATIONS}}
            return find_binary(registry, operation, device)

        def noted_filler(operation, filled, buffer, arguments):
            words[threading.get_ident(), filled] = (buffer, filled.parameters)
            return filler(operation, filled, buffer, arguments)

        def noted_pack(program, call, binary, function):
            _, _, extra, _ = packed = pack(program, call, binary, function)
            self.kernels[extra] = (call.operation, binary, [words[threading.get_ident(), x] for x in binary.filled])
            return packed

        Registry.binary, launch.Program._pack, launch.filler = binary, noted_pack, noted_filler

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuDeviceGetCount(self):
        return OK, 2

    def cuDeviceGetName(self, *_):
        return OK, H100.name.encode()

    def cuDeviceGetAttribute(self, attribute, _):
        return OK, ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuGetErrorString(self, _):
        return OK, b"simulated"

    def cuDevicePrimaryCtxRetain(self, index):
        return OK, CONTEXT + index

    def cuCtxGetCurrent(self):
        return OK, self.stack.contexts[-1]

    def cuCtxPushCurrent(self, context):
        self.stack.contexts.append(context)
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.stack.contexts.pop()

    def cuModuleLoadData(self, image):
        return OK, image

    def cuModuleGetFunction(self, image, entry):
        return OK, (image, entry, self.stack.contexts[-1])

    def cuMemAllocFromPoolAsync(self, size, *_):
        if size > 2**33:
            return cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
        block = np.full(size + 256, 0xFF, np.uint8)  # NaN in every type
        block = block[-block.ctypes.data % 256 :][:size]
        self.blocks[block.ctypes.data], self.homes[block.ctypes.data] = block, self.stack.contexts[-1]
        return OK, block.ctypes.data

    def cuMemGetInfo(self):
        return OK, 2**33, 2**33

    def cuMemHostAlloc(self, size, _):
        self.pinned.append(np.empty(size, np.uint8))
        return OK, self.pinned[-1].ctypes.data

    def cuStreamCreate(self, _):
        return OK, 0x2000

    def cuMemFreeAsync(self, pointer, _):
        del self.blocks[pointer]
        return (OK,)

    def cuPointerGetAttribute(self, _, pointer):
        if (block := self.block_at(pointer)) is None:
            return cuda.CUresult.CUDA_ERROR_INVALID_VALUE, None
        return OK, self.homes[block.ctypes.data] - CONTEXT

    def cuMemcpyHtoDAsync(self, target, source, size, _):
        ctypes.memmove(target, source, size)
        return (OK,)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def cuMemsetD8Async(self, target, value, size, _):
        ctypes.memset(target, value, size)
        return (OK,)

    def cuMemcpy2DAsync(self, copy, _):
        for row in range(copy.Height):
            source = int(copy.srcDevice) + row * copy.srcPitch
            ctypes.memmove(copy.dstHost + row * copy.dstPitch, source, copy.WidthInBytes)
        return (OK,)

    def cuTensorMapEncodeTiled(self, kind, rank, address, sizes, strides, box, *_):
        sizes, strides, box = ([int(x) for x in values] for values in (sizes, strides, box))
        assert len(sizes) == len(box) == len(strides) + 1 == rank
        assert all(0 < size <= 2**31 for size in sizes)
        assert all(0 < stride < 2**40 and stride % 16 == 0 for stride in strides)
        encoded = cuda.CUtensorMap()
        fields = TensorMap.from_address(encoded.getPtr())
        fields.element = int(kind.name.rpartition("T")[2]) // 8
        fields.sizes[:], fields.strides[:] = [*sizes, 1][:3], [*strides, 0][:2]
        fields.lines = box[1]
        return self.cuTensorMapReplaceAddress(encoded, address)[0], encoded

    def cuTensorMapReplaceAddress(self, encoded, address):
        assert address % 16 == 0
        TensorMap.from_address(encoded.getPtr()).address = address
        return (OK,)

    def cuLaunchKernelEx(self, configuration, function, _, extra):
        assert self.stack.contexts[-1] == function[2]
        cluster = (1, 1)
        grid = (configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ)
        assert all(grid)
        for attribute in configuration.attrs:
            if attribute.id == cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
                assert grid[0] % attribute.value.clusterDim.x == grid[1] % attribute.value.clusterDim.y == 0
                assert grid[2] == attribute.value.clusterDim.z <= 8
                cluster = (attribute.value.clusterDim.x, attribute.value.clusterDim.y)
        operation, binary, functions = self.kernels[extra]
        assert (function[1], cluster) == (operation.name.encode(), operation.cluster[:2])
        _, start, _, total, _ = (ctypes.c_size_t * 5).from_address(extra)
        buffer = ctypes.string_at(start, ctypes.c_size_t.from_address(total).value)
        members = [arguments := unpacked(buffer, binary.parameters)]
        for taken in functions:  # only the kernel knows what their bytes mean
            arguments |= unpacked(*taken)
        if "table" in arguments:
            stride, (words, _, sizes) = arguments["table.stride"], zip(*binary.parameters, strict=True)
            assert arguments["table"] % 64 == stride % 64 == 0
            places = list(zip(words, np.cumsum([0, *np.maximum(sizes, 8)]).tolist(), sizes, strict=False))
            rows = self.view(arguments["table"], "u8", (arguments["table.count"], stride), (stride, 1))
            members = [unpacked(row.tobytes(), places) for row in rows]
        for member in members:
            Launch(self, operation, member, grid).run()
        return (OK,)

    def block_at(self, pointer):
        return next((b for start, b in self.blocks.copy().items() if start <= pointer < start + b.size), None)

    def view(self, pointer, dtype, shape, strides):
        """NumPy refuses a view that leaves its allocation."""
        if 0 in shape:
            return np.zeros(shape, numpy_type(dtype))
        block = self.block_at(pointer)
        assert block is not None, "the pointer is not in any allocation"
        assert self.homes[block.ctypes.data] == self.stack.contexts[-1], "the memory is another device's"
        if TYPES[dtype].bits < 8:
            return Scattered(self, pointer, dtype, shape, strides)
        strides = [stride * TYPES[dtype].size for stride in strides]
        return np.ndarray(shape, numpy_type(dtype), block, pointer - block.ctypes.data, strides)
