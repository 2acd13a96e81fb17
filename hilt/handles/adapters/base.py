"""What hilt asks of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from msgspec import Struct

from hilt.errors import ArgumentError
from hilt.manifest.vocabulary import TypeName, is_complex
from hilt.planner.problem import Parts
lazy from hilt.library.driver import Context

Allocate = Callable[[int], tuple[Any, Any]]  # from the launch stream to a new array and its address
Match = Callable[[Any, Any, Any, Any, Any], tuple[Any, ...] | None]  # a call's values, if its forms are the same


class Description(Struct, frozen=True):
    dtype: TypeName
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    device: int | None  # None for the host
    negate: bool = False
    read_only: bool = False
    parts: Parts | None = None
    conjugate: bool = False
    planar: bool = False  # then the type and strides are those of each plane
    storage: Description | None = None  # of a packed or blocked matrix, whose strides then count elements
    blocks: tuple[tuple[int, int], ...] | None = None

    @property
    def is_complex(self) -> bool:
        return self.planar or is_complex(self.dtype)

    @property
    def kind(self) -> str:
        return "planar " * self.planar + self.dtype

    def __str__(self) -> str:
        """All that a plan fixes."""
        strides = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        place = "the host" if self.device is None else f"device {self.device}"
        unit, blocks = "element" if self.storage else "byte", f" in blocks {self.blocks}" * bool(self.blocks)
        return f"{self.kind} {self.shape} with {unit} strides {strides}{blocks} on {place}"


class NeedsOperatorError(ArgumentError):
    """A tensor can be multiplied only by hilt's PyTorch operator. `Handle.gemm` calls that, and all else refuses."""


class Adapter(ABC):
    """A form is whatever the library gives most cheaply. It is hashed on each call, and read only for a new plan."""

    @abstractmethod
    def probe(self, array: Any) -> tuple[Any, Hashable]:
        """The array's address and its form."""

    @abstractmethod
    def describe(self, form: Any, role: str) -> Description: ...

    def adopt(self, array: Any) -> Any:
        """The same memory as a NumPy array, or as an array whose adapter is a `DeviceAdapter`."""
        return array

    def result_memory(self, shape: tuple[int, ...], dtype: TypeName, device: int | None) -> Any:
        """A row-major `hilt.Array` for `native`, where that needs memory of the library's own."""
        return None

    def native(self, result: Any, sources: Iterable[Any] = ()) -> Any:
        """A new result as one of the library's arrays, once the work that makes it from `sources` is queued.

        It is NumPy's on the host, and otherwise, like them, what `adopt` gives.
        """
        return result

    def wrote(self, arrays: tuple[Any, ...]) -> None:  # noqa: B027 - most libraries need not be told
        """Told when an array is used as `out`."""


class DeviceAdapter(Adapter):
    """A library whose arrays go to kernels as they are."""

    # Set where all of the library's arrays follow one stream for each device.
    current_stream: Callable[[int], int] | None = None

    def matcher(self, arrays: tuple[Any, ...], alpha: float, beta: float) -> Match | None:
        """For a, b, out, c and bias, where the library can compare forms faster than `probe` can read them."""
        return None

    def stream_of(self, array: Any, device: int) -> int:
        """The stream whose earlier work made the array, and whose later work may free it."""
        assert self.current_stream
        return self.current_stream(device)

    def await_writes(self, array: Any, stream: int) -> None:
        """Holds `stream` back for writes that were made on streams other than the array's own."""

    def note_write(self, array: Any, stream: int) -> bool:
        """Told of a write on another stream. Returns whether the array will see to the ordering itself."""
        return False

    @abstractmethod
    def allocator(self, shape: tuple[int, ...], dtype: TypeName, context: Context) -> Allocate: ...

    def take_workspace(self, size: int, stream: int, context: Context) -> tuple[int, Callable[[], object]]:
        """An address, and the function that frees it in stream order."""
        pointer = context.allocate(size, stream)
        return pointer, lambda: context.free(pointer, stream)
