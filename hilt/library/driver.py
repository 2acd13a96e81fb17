"""The CUDA driver API, through cuda-python. Importing this raises `DeviceError` where that is missing."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from hilt.cubins.binary import Binary
from hilt.cubins.naming import renamed
from hilt.errors import DeviceError, OutOfMemoryError
from hilt.library.device import Device

try:
    from cuda.bindings import driver as cuda
except ImportError:
    raise DeviceError("cuda-bindings is not installed (it has no wheel for macOS)") from None

__all__ = ["Context", "Event", "check", "context", "cuda"]

OLDEST_DRIVER = 12000
LEGACY_STREAM = 0
KEPT_BYTES = 2**31  # freed memory that the pool holds on to, since mapping it again takes milliseconds


def check(result: tuple[Any, ...], action: str) -> Any:
    """The value that a driver call returned beside its status."""
    status = result[0]
    if status:
        kind = OutOfMemoryError if status == cuda.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        meaning = (cuda.cuGetErrorString(status)[1] or b"").decode()
        raise kind(f"cannot {action}: {status.name} ({meaning})")
    return result[1] if len(result) > 1 else None


def version() -> int:
    """Starts the driver, and gives the CUDA version that it supports: 12090 for 12.9."""
    try:
        started = cuda.cuInit(0)
    except RuntimeError:  # cuda-python's way to say that it cannot load the driver's library
        raise DeviceError("no NVIDIA driver is installed") from None
    check(started, "start the CUDA driver")
    found: int = check(cuda.cuDriverGetVersion(), "read the driver's version")
    if found < OLDEST_DRIVER:
        raise DeviceError(f"the driver supports CUDA {found // 1000}.{found % 1000 // 10}, and hilt needs 12.0")
    return found


def device_count() -> int:
    version()
    return int(check(cuda.cuDeviceGetCount(), "count the devices"))


def current_device() -> int:
    """The device of this thread's context, or the first."""
    version()
    status, device = cuda.cuCtxGetDevice()
    return 0 if status else int(device)


def device_of(pointer: int) -> int | None:
    """None for an address that CUDA does not know."""
    version()
    status, index = cuda.cuPointerGetAttribute(cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pointer)
    return None if status else int(index)


def describe(index: int) -> Device:
    def read(name: str) -> int:
        attribute = getattr(cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(check(cuda.cuDeviceGetAttribute(attribute, index), "describe the device"))

    return Device(
        check(cuda.cuDeviceGetName(256, index), "name the device").split(b"\0")[0].decode(),
        10 * read("COMPUTE_CAPABILITY_MAJOR") + read("COMPUTE_CAPABILITY_MINOR"),
        read("MULTIPROCESSOR_COUNT"),
        read("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        read("L2_CACHE_SIZE"),
        # Two transfers a cycle, with the clock in kHz. A GPU that shares the host's memory may report none.
        2 * read("MEMORY_CLOCK_RATE") / 1000 * read("GLOBAL_MEMORY_BUS_WIDTH") / 8 or 1e5,
        read("CLOCK_RATE") / 1000,
    )


def is_capturing(stream: int) -> bool:
    return bool(check(cuda.cuStreamIsCapturing(stream), "query the stream"))


def new_stream() -> int:
    """One that does not wait for the legacy default stream."""
    return int(check(cuda.cuStreamCreate(cuda.CUstream_flags.CU_STREAM_NON_BLOCKING), "create a stream"))


def synchronize(stream: int) -> None:
    check(cuda.cuStreamSynchronize(stream), "finish the stream's work")


@contextlib.contextmanager
def beside_capture() -> Iterator[None]:
    """For calls that have nothing to do with a graph, and must not spoil a capture that is under way."""
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed), "relax the capture mode")
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(before)


@contextlib.contextmanager
def _needing_a_later_driver() -> Iterator[None]:
    """cuda-bindings 13 asks for the newest form of some functions, which an early CUDA 12 driver lacks."""
    try:
        yield
    except RuntimeError as error:
        raise DeviceError(f"{error}: update the driver, or install cuda-bindings 12.9") from None


def kept_by_graph(data: bytes, stream: int) -> int:
    """The address of a copy on the host, which lives as long as the graph that `stream` captures, and its instances."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
    release = ctypes.cast(ctypes.pythonapi.PyMem_RawFree, ctypes.c_void_p).value  # which needs no interpreter lock
    with _needing_a_later_driver():
        status, _, _, graph, *_ = cuda.cuStreamGetCaptureInfo(stream)
    check((status,), "find the graph")
    address: int = allocate(len(data))
    ctypes.memmove(address, data, len(data))
    flags = cuda.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC
    owner = check(cuda.cuUserObjectCreate(address, cuda.CUhostFn(release), 1, flags), "keep memory for a graph")
    move = cuda.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE
    check(cuda.cuGraphRetainUserObject(graph, owner, 1, move), "keep memory for a graph")
    return address


class Event:
    """A point in a stream's work."""

    _handle: Any = None

    def __init__(self, stream: int, timed: bool = False) -> None:
        flags = 0 if timed else cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING
        self._destroy = cuda.cuEventDestroy  # the module's names may be gone when Python exits
        self._handle = check(cuda.cuEventCreate(flags), "create an event")
        check(cuda.cuEventRecord(self._handle, stream), "record an event")

    def __del__(self) -> None:
        if self._handle is not None:
            self._destroy(self._handle)

    def hold_back(self, stream: int) -> None:
        check(cuda.cuStreamWaitEvent(stream, self._handle, 0), "order two streams")

    def is_pending(self) -> bool:
        return bool(cuda.cuEventQuery(self._handle)[0] == cuda.CUresult.CUDA_ERROR_NOT_READY)

    def synchronize(self) -> None:
        check(cuda.cuEventSynchronize(self._handle), "finish the stream's work")

    def microseconds_since(self, start: Event) -> float:
        self.synchronize()
        with _needing_a_later_driver():
            return 1000 * float(check(cuda.cuEventElapsedTime(start._handle, self._handle), "read the timer"))


class Context:
    """A device's primary context, the one that PyTorch, CuPy and JAX use. Its methods need it entered."""

    def __init__(self, index: int) -> None:
        count = device_count()
        if not 0 <= index < count:
            raise DeviceError(f"there is no device {index}: CUDA shows {count}")
        self.index = index
        self.device = describe(index)
        self._handle = check(cuda.cuDevicePrimaryCtxRetain(index), f"open device {index}")
        self.address = int(self._handle)
        self._functions: dict[tuple[Binary, str], Any] = {}
        self._unfreed: list[int] = []

    def __enter__(self) -> None:
        check(cuda.cuCtxPushCurrent(self._handle), "enter the device's context")

    def __exit__(self, *_: object) -> None:
        cuda.cuCtxPopCurrent()

    def load(self, binary: Binary, name: str) -> Any:
        """Under this name. Modules stay loaded for good, because a captured graph may still run them."""
        if (binary, name) not in self._functions:
            action, (image, entry) = f"load {name} from {binary.path}", renamed(binary.read(), binary.entry, name)
            with beside_capture():
                module = check(cuda.cuModuleLoadData(image + b"\0"), action)
                function = check(cuda.cuModuleGetFunction(module, entry.encode()), action)
                limit = cuda.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                check(cuda.cuFuncSetAttribute(function, limit, binary.shared_memory), action)
            self._functions[binary, name] = function
        return self._functions[binary, name]

    def synchronize(self) -> None:
        check(cuda.cuCtxSynchronize(), "finish the device's work")

    @functools.cached_property
    def _pool(self) -> Any:
        """hilt's own, so that the default pool keeps the settings that others gave it."""
        properties = cuda.CUmemPoolProps()
        properties.allocType = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = self.index
        with beside_capture():
            pool = check(cuda.cuMemPoolCreate(properties), "create a memory pool")
            threshold = cuda.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            check(cuda.cuMemPoolSetAttribute(pool, threshold, cuda.cuuint64_t(KEPT_BYTES)), "set up a memory pool")
        return pool

    def free_bytes(self) -> int:
        """With what the pool holds for reuse."""
        names = (f"CU_MEMPOOL_ATTR_{kind}_MEM_CURRENT" for kind in ("RESERVED", "USED"))
        answers = (cuda.cuMemPoolGetAttribute(self._pool, getattr(cuda.CUmemPool_attribute, name)) for name in names)
        reserved, used = (int(check(answer, "query a memory pool")) for answer in answers)
        return int(check(cuda.cuMemGetInfo(), "measure the free memory")) + reserved - used

    def allocate(self, size: int, stream: int) -> int:
        """In stream order. Under capture the memory belongs to the graph."""
        return int(check(cuda.cuMemAllocFromPoolAsync(size, self._pool, stream), f"allocate {size} bytes"))

    def free(self, pointer: int, stream: int) -> None:
        check(cuda.cuMemFreeAsync(pointer, stream), "free device memory")

    def free_when_idle(self, pointer: int) -> None:
        """For finalisers, which run on any thread at any time. Enters the context itself."""
        self._unfreed.append(pointer)
        with contextlib.suppress(DeviceError, IndexError), self, beside_capture():
            # This raises while a blocking stream captures. The next finaliser then frees both.
            is_capturing(LEGACY_STREAM)
            while True:
                self.free(self._unfreed.pop(), LEGACY_STREAM)


@functools.cache
def context(index: int) -> Context:
    return Context(index)
