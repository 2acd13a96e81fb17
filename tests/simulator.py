"""A described H100 behind cuda-python's functions, for machines with no GPU.

Device memory is host memory. A launch reads the parameter bytes that hilt packed, checks them against the driver's
rules and the manifest entry, and does with NumPy what they say. So all of hilt runs but the kernels themselves.
"""

import ctypes
import struct
import threading

import numpy as np
from cuda.bindings import driver as cuda

from hilt.library.device import H100
from hilt.library.reference import numpy_type, reference, round_to
from hilt.library.registry import Registry
from hilt.manifest.vocabulary import TYPES
from hilt.manifest.words import WORDS

OK = cuda.CUresult.CUDA_SUCCESS
CONTEXT = 0x1000
TYPE_OF_CODE = {element.code: name for name, element in TYPES.items()}
ATTRIBUTES = {
    "COMPUTE_CAPABILITY_MAJOR": 9,
    "COMPUTE_CAPABILITY_MINOR": 0,
    "MULTIPROCESSOR_COUNT": H100.multiprocessors,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": H100.shared_memory,
    "L2_CACHE_SIZE": H100.cache,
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
]


class TensorMap(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("element", ctypes.c_uint64),
        ("sizes", ctypes.c_uint64 * 3),
        ("strides", ctypes.c_uint64 * 2),
    )


class Stack(threading.local):
    def __init__(self):
        self.contexts = [0]


class Simulator:
    def __init__(self):
        self.blocks, self.kernels, self.stack = {}, {}, Stack()

    def install(self):
        for name in DOES_NOTHING:
            setattr(cuda, name, lambda *_: (OK, 0))
        for name in dir(self):
            if name.startswith("cu"):
                setattr(cuda, name, getattr(self, name))
        find_binary = Registry.binary

        def binary(registry, operation, device):
            found = find_binary(registry, operation, device)
            self.kernels[found.read() + b"\0", found.entry.encode()] = (operation, found)
            return found

        Registry.binary = binary

    def cuDriverGetVersion(self):
        return OK, 13000

    def cuDeviceGetCount(self):
        return OK, 1

    def cuDeviceGetName(self, *_):
        return OK, H100.name.encode()

    def cuDeviceGetAttribute(self, attribute, _):
        return OK, ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuGetErrorString(self, _):
        return OK, b"simulated"

    def cuDevicePrimaryCtxRetain(self, _):
        return OK, CONTEXT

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
        return OK, (image, entry)

    def cuMemAllocFromPoolAsync(self, size, *_):
        if size > 2**33:
            return cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY, 0
        block = np.full(size + 256, 0xFF, np.uint8)  # NaN in every type
        block = block[-block.ctypes.data % 256 :][:size]
        self.blocks[block.ctypes.data] = block
        return OK, block.ctypes.data

    def cuMemFreeAsync(self, pointer, _):
        del self.blocks[pointer]
        return (OK,)

    def cuPointerGetAttribute(self, _, pointer):
        return (OK, 0) if self.block_at(pointer) is not None else (cuda.CUresult.CUDA_ERROR_INVALID_VALUE, None)

    def cuMemcpyHtoDAsync(self, target, source, size, _):
        ctypes.memmove(target, source, size)
        return (OK,)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def cuMemcpy2DAsync(self, copy, _):
        for row in range(copy.Height):
            source = int(copy.srcDevice) + row * copy.srcPitch
            ctypes.memmove(copy.dstHost + row * copy.dstPitch, source, copy.WidthInBytes)
        return (OK,)

    def cuTensorMapEncodeTiled(self, kind, rank, address, sizes, strides, box, *_):
        sizes, strides, box = ([int(x) for x in values] for values in (sizes, strides, box))
        assert len(sizes) == len(box) == len(strides) + 1 == rank
        assert all(0 < size <= 2**32 for size in sizes)
        assert all(0 < stride < 2**40 and stride % 16 == 0 for stride in strides)
        encoded = cuda.CUtensorMap()
        fields = TensorMap.from_address(encoded.getPtr())
        fields.element = int(kind.name.rpartition("T")[2]) // 8
        fields.sizes[:], fields.strides[:] = [*sizes, 1][:3], [*strides, 0][:2]
        return self.cuTensorMapReplaceAddress(encoded, address)[0], encoded

    def cuTensorMapReplaceAddress(self, encoded, address):
        assert address % 16 == 0
        TensorMap.from_address(encoded.getPtr()).address = address
        return (OK,)

    def cuLaunchKernelEx(self, configuration, function, _, extra):
        assert self.stack.contexts[-1] == CONTEXT
        operation, binary = self.kernels[function]
        grid = (configuration.gridDimX, configuration.gridDimY, configuration.gridDimZ)
        assert all(grid)
        for attribute in configuration.attrs:
            if attribute.id == cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
                assert grid[0] % attribute.value.clusterDim.x == grid[1] % attribute.value.clusterDim.y == 0
        arguments = {}
        _, start, _, total, _ = (ctypes.c_size_t * 5).from_address(extra)
        buffer = ctypes.string_at(start, ctypes.c_size_t.from_address(total).value)
        for word, offset, size in binary.parameters:
            if WORDS.get(word) == "map":
                arguments[word] = TensorMap.from_buffer_copy(buffer, offset)
            else:
                code = {4: "f", 8: "d"} if WORDS.get(word) == "scalar" else {4: "i", 8: "q"}
                arguments[word] = struct.unpack_from(code[size], buffer, offset)[0]
        Launch(self, operation, arguments, grid).run()
        return (OK,)

    def block_at(self, pointer):
        return next((b for start, b in list(self.blocks.items()) if start <= pointer < start + b.size), None)

    def view(self, pointer, dtype, shape, strides):
        """NumPy refuses a view that leaves its allocation."""
        if 0 in shape:
            return np.zeros(shape, numpy_type(dtype))
        block = self.block_at(pointer)
        assert block is not None, "the pointer is not in any allocation"
        strides = [stride * TYPES[dtype].size for stride in strides]
        return np.ndarray(shape, numpy_type(dtype), block, pointer - block.ctypes.data, strides)


class Launch:
    def __init__(self, simulator, operation, arguments, grid):
        self.simulator, self.operation, self.arguments, self.grid = simulator, operation, arguments, grid

    def first(self, *words, default=None):
        return next((self.arguments[word] for word in words if word in self.arguments), default)

    def dtype(self, name):
        code = self.first(f"{name}.type")
        precision = self.operation.precision
        inputs = self.operation.split.type if self.operation.split else precision.a
        return TYPE_OF_CODE[code] if code is not None else inputs if name in "ab" else precision.outputs[0]

    def matrix(self, name, batch, rows, columns):
        needs, dtype = self.operation.needs[name], self.dtype(name)
        size = TYPES[dtype].size
        lines, length = (columns, rows) if needs.order == "column" else (rows, columns)
        if tensor_map := self.first(f"{name}.map"):
            batches = self.first(f"{name}.batches", default=batch)
            assert batches in (1, batch)
            assert list(tensor_map.sizes) == [length * size // tensor_map.element, lines, batches]
            pointer, across = tensor_map.address, tensor_map.strides[0] // size
            between = tensor_map.strides[1] // size if batches > 1 else 0
        else:
            pointer, between = self.arguments[name], self.first(f"{name}.batch_stride", default=0)
            outer = "column" if needs.order == "column" else "row"
            across = self.first(f"ld{name}", f"{name}.{outer}_stride", default=length)
        along = self.arguments[f"{name}.column_stride"] if needs.order == "any" else 1
        if rows and columns:
            assert pointer % needs.alignment == 0
            assert needs.stride == "none" or needs.order == "any" or (across * size) % min(needs.alignment, 16) == 0
        strides = (between, along, across) if needs.order == "column" else (between, across, along)
        if needs.overruns:
            self.simulator.view(pointer, dtype, (batch, lines, length + -length % (16 // size)), (between, across, 1))[
                ..., length:
            ] = 0
        return self.simulator.view(pointer, dtype, (batch, rows, columns), strides)

    def batches(self, m, n):
        """As the kernel learns it: from an argument, or from its grid."""
        if self.operation.schedule == "persistent":
            return self.first("batch", default=1)
        counts = {"tiles_m": -(-m // self.operation.tile[0]), "tiles_n": -(-n // self.operation.tile[1])}
        given = dict(zip(self.operation.launch.grid, self.grid, strict=False))
        assert all(given.get(word, count) == count for word, count in counts.items())
        batch, rest = divmod(given["tiles"], counts["tiles_m"] * counts["tiles_n"]) if "tiles" in given else (1, 0)
        assert rest == 0
        return given.get("batch", batch)

    def scalar(self, name, default):
        if self.first(f"device_{name}.type", default=-1) == -1:
            return self.first(name, default=default)
        return float(self.simulator.view(self.arguments[f"device_{name}"], self.dtype(f"device_{name}"), (), ()))

    def run(self):
        operation = self.operation
        m, n, k = self.first("m", "d.rows"), self.first("n", "d.columns"), self.first("k", "a.columns")
        assert all(size % granule == 0 for size, granule in zip((m, n, k), operation.granules, strict=True))
        batch = self.batches(m, n)
        d = self.matrix("d", batch, m, n)
        if operation.kind == "pack":
            a = self.matrix("a", batch, self.arguments["a.rows"], k)
            d[...] = 0
            d[:, : a.shape[1], : a.shape[2]] = -a if self.arguments["negate"] else a
            return
        if operation.kind == "split":
            self.split(self.matrix("a", batch, m, k), d)
            return
        beta, bias = self.scalar("beta", 0), 0
        if self.first("bias.type", default=0) != -1 and "bias" in self.arguments:
            strides = (self.first("bias.row_stride", default=0), self.first("bias.column_stride", default=1))
            bias = self.simulator.view(self.arguments["bias"], self.dtype("bias"), (m, n), strides).astype(float)
        c = 0
        if "beta" in self.arguments and (beta or "c.type" not in self.arguments):  # a plain kernel reads C regardless
            c = beta * (self.matrix("c", batch, m, n) if "c" in self.arguments else d).astype(float)
        a, b = self.matrix("a", batch, m, k), self.matrix("b", batch, k, n)
        assert not any(np.shares_memory(d, x) for x in (a, b))
        if operation.split:
            a, b = self.joined(a), self.joined(b.swapaxes(1, 2)).swapaxes(1, 2)
        result = reference(
            a,
            b,
            np.broadcast_to(c + bias, d.shape),
            alpha=self.scalar("alpha", 1),
            activation=(None, *operation.activations)[self.first("activation", default=0)],
            clamp=(self.first("clamp_low", default=-np.inf), self.first("clamp_high", default=np.inf)),
        )
        mine = True
        if self.first("flags.any"):
            rows = self.flags("rows", self.arguments["a.batches"], m)[:, :, None]
            flagged = (rows != 0) | (self.flags("columns", self.arguments["b.batches"], n)[:, None, :] != 0)
            assert flagged.any() == (self.flags("any", 1, 1) != 0)
            mine = flagged != bool(operation.split)
        np.copyto(d, round_to(result, self.dtype("d")), where=mine)

    def flags(self, name, batches, count):
        return self.simulator.view(self.arguments[f"flags.{name}"], "f32", (batches, count), (count, 1))

    def split(self, a, d):
        batch, rows, k = a.shape
        unsafe = ~((np.abs(a) < 2.0**50) & ((np.abs(a) >= 2.0**-50) | (a == 0))).all(axis=2)
        self.flags("rows", batch, rows)[unsafe] = 1
        self.flags("any", 1, 1)[...] += unsafe.any()
        rest = np.pad(a, [(0, 0), (0, 0), (0, -k % 64)]).reshape(batch, rows, -1, 64)
        parts = []
        with np.errstate(all="ignore"):
            for _ in range(3):
                parts.insert(0, rest.astype(d.dtype))
                rest = rest - parts[0].astype("f")
        d[...] = np.stack(parts, axis=3).reshape(d.shape)

    def joined(self, parts):
        with np.errstate(all="ignore"):
            return parts.astype(float).reshape(*parts.shape[:2], -1, 3, 64).sum(axis=3).reshape(*parts.shape[:2], -1)
