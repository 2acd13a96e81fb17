"""A manifest entry, as typed records. Every default is the cautious one."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Annotated, Any, Final, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from hilt.manifest.arguments import field_of
from hilt.manifest.vocabulary import Accuracy, Opcode, Order, TypeName, is_complex
from hilt.manifest.words import GROUPS

VERSION: Final = 1

Count = Annotated[int, Meta(ge=1, lt=2**31)]
Bytes = Annotated[int, Meta(ge=0, lt=2**40)]
Microseconds = Annotated[float, Meta(ge=0)]
Dimensions = Annotated[tuple[Count, ...], Meta(min_length=1, max_length=3)]
Grid = Annotated[tuple[Count | str, ...], Meta(min_length=1, max_length=3)]
FileName = Annotated[str, Meta(pattern=r"^[^\0]+$")]
Name = Annotated[
    str, Meta(pattern=r"^[A-Za-z_][\w.-]*$(?!\n)", max_length=200, description="of letters, digits, _, . and -")
]
ArchitectureName = Annotated[str, Meta(pattern=r"^(sm|compute)_\d{2,3}a?$(?!\n)", description="such as sm_90a")]
Constant = bool | int | float | str | None
Matrix = Literal["a", "b", "c", "d"]
Types = TypeName | Annotated[tuple[TypeName, ...], Meta(min_length=1)]


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt key must not pass for a missing one."""


class Layout(Record, frozen=True):
    a: Order
    d: Order
    b: Order | None = None
    c: Order | None = None  # D's, unless given

    def __str__(self) -> str:
        return ",".join(order for order in (self.a, self.b, self.d) if order)


class Precision(Record, frozen=True):
    d: Types
    a: Types | None = None
    b: Types | None = None
    accumulator: TypeName | None = None

    def of(self, field: str) -> tuple[TypeName, ...]:
        types = getattr(self, field) or ()
        return (types,) if isinstance(types, str) else types  # type: ignore[return-value]

    @property
    def outputs(self) -> tuple[TypeName, ...]:
        return self.of("d")

    def __str__(self) -> str:
        return ",".join("|".join(types) for field in ("a", "b", "accumulator", "d") if (types := self.of(field)))


class Function(Record, frozen=True):
    """One of the user's, in Python."""

    python: FileName
    entry: str


class OwnActivation(Record, frozen=True):
    name: Name
    python: FileName
    entry: str | None = None  # its name, unless given
    operations: tuple[str, ...] = ("*",)  # the built-ins to fuse it into


class Compound(Record, frozen=True):
    """An argument of several values: a C struct, or the bytes that a function makes of the words that it takes."""

    struct: tuple[str | Compound, ...] = ()
    function: Function | None = None
    takes: tuple[str, ...] = ()


Argument = str | Compound


def leaves(arguments: Iterable[Argument]) -> Iterator[str]:
    for argument in arguments:
        yield from [argument] if isinstance(argument, str) else leaves(argument.struct + argument.takes)


class Kernel(Record, frozen=True):
    """Where the code is. The loader makes the paths absolute."""

    entry: str | None = None  # which a file of one kernel does not need
    cubin: FileName | None = None
    cuda: FileName | None = None
    python: FileName | None = None
    built: dict[ArchitectureName, FileName] = {}  # the records in a built folder
    template: tuple[bool | int | float | str, ...] = ()
    defines: dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$(?!\n)")], Constant] = {}
    include: tuple[FileName, ...] = ()
    options: tuple[str, ...] = ()  # NVRTC's
    activation: Function | None = None  # in place of those in hilt's epilogue
    constants: dict[str, Constant] = {}
    warps: Literal[1, 2, 4, 8, 16, 32] = 4
    stages: Count = 3
    registers: Annotated[int, Meta(ge=24, le=255)] | None = None


class Launch(Record, frozen=True):
    grid: Grid | None = None
    block: Dimensions | None = None
    shared_memory: Bytes = 0
    cluster: Dimensions = (1,)
    dependent: bool = False
    resident: Count | None = None  # blocks on one multiprocessor


class TensorMap(Record, frozen=True):
    box: tuple[Annotated[int, Meta(ge=1, le=256)], Annotated[int, Meta(ge=1, le=256)]]  # outer, then contiguous
    swizzle: Literal[0, 32, 64, 128] = 0
    element_bytes: Literal[1, 2, 4, 8] | None = None
    round_to_tf32: bool = False  # to nearest, as it loads; the tensor cores would truncate
    shrinks: bool = False  # to an input with fewer lines, whose rows or columns past the edge are then not zeros


class Workspace(Record, frozen=True):
    fixed: Bytes = 0
    per_tile: Bytes = 0


class Split(Record, frozen=True):
    """A and B reach the kernel as sums of narrower parts: for each `tile[2]` of K, every part in turn."""

    type: TypeName
    parts: Annotated[int, Meta(ge=2, le=4)]
    scaled: bool = False  # each row of A and column of B, by a power of two that suits its largest size


class Cost(Record, frozen=True):
    """Coefficients of the schedule's model of time."""

    launch: Microseconds
    tile: Microseconds
    step: Microseconds = 0
    latency: Microseconds = 0
    uncached: Microseconds = 0
    epilogue: Microseconds = 0
    merge: Microseconds = 0
    copy: Microseconds = 0
    skew: Microseconds = 0
    runs: Microseconds = 0
    void: Microseconds = 0
    narrow: Microseconds = 0
    unshared: Microseconds = 0
    bandwidth: Annotated[float, Meta(gt=0, le=1)] = 0.88  # the share of the peak that it reaches
    sharpness: Annotated[float, Meta(ge=1, le=16)] = 6  # of the maximum of work and traffic; at 1 they add
    overlapped: bool = False


class Needs(NamedTuple):
    """The form in which a kernel takes one matrix."""

    order: Order
    alignment: int  # of the pointer, in bytes
    stride: Literal["none", "leading", "any"]  # between rows, or columns: packed, at least their length, or any
    broadcasts: bool  # whether the batch stride may be zero
    mapped: bool
    overruns: bool = False  # a store through a tensor map fills the last 16 bytes of a line, even past its end
    conjugates: bool = False  # it can be told to conjugate
    planes: bool = False  # it takes a complex matrix's real view as it lies, and its order is only a preference
    blocks: bool = False  # it takes two strides for each axis

    def stride_unit(self, bits: int) -> int:
        """What strides must be multiples of, in elements: the alignment, up to 16 bytes, unless the order is `any`."""
        return 1 if self.order == "any" or self.planes else max(1, 8 * min(self.alignment, 16) // bits)


class Operation(Record, frozen=True, eq=False, dict=True):
    """One kernel, with all that it needs and does."""

    name: Name
    layout: Layout
    precision: Precision
    kernel: Kernel
    tile: Annotated[tuple[Count, ...], Meta(min_length=2, max_length=3)]
    arguments: tuple[Argument, ...]
    kind: Literal["gemm", "pack", "split", "reduce", "count", "cast"] = "gemm"
    opcode: Opcode = "simt"
    architectures: tuple[ArchitectureName, ...] = ()
    schedule: Literal["tiled", "persistent", "stream-k", "split-k", "batched", "deep", "grouped", "listed"] = "tiled"
    launch: Launch = Launch()
    alignment: dict[Matrix, Literal[1, 2, 4, 8, 16, 32, 64, 128, 256]] = {}
    ragged: bool = False
    multiples: dict[Literal["m", "n", "k"], Count] = {}
    limits: dict[Literal["m", "n", "k", "batch", "tiles"], Annotated[int, Meta(ge=1)]] = {}
    tensor_maps: dict[Literal["a", "b", "d"], TensorMap] = {}
    workspace: Workspace = Workspace()
    staging: Bytes = 0  # of shared memory for a box
    split: Split | None = None
    scale_lines: dict[Literal["a", "b"], Count] = {}  # the fewest rows of A, or columns of B, with one scale
    activations: tuple[str, ...] = ()
    needs_activation: bool = False  # it serves only calls that have one of them
    skips_c: bool = False  # when beta is 0
    accuracy: Accuracy = "full"
    deterministic: bool = True
    summation: str | None = None  # operations that give this one name add in one order, so their bits agree
    priority: int = 0
    cost: Cost | str | None = None  # or the name of one that is calibrated

    def __repr__(self) -> str:
        return f"<Operation {self.name}>"

    @cached_property
    def words(self) -> frozenset[str]:
        fields = (field_of(text).word for text in leaves(self.arguments))
        listed = [word for name in fields if name for word in GROUPS.get(name, {"": name}).values()]
        # A compiled kernel of a complex type takes each scalar whole, as one parameter.
        whole = self.launch.block and self.is_complex
        return frozenset(listed + [f"{word}.imag" for word in ("alpha", "beta") if whole and word in listed])

    @cached_property
    def unfused(self) -> Operation:
        return replace(self, kernel=replace(self.kernel, activation=None)) if self.kernel.activation else self

    @cached_property
    def cost_name(self) -> str:
        """Operations that share one are calibrated together."""
        return self.cost if isinstance(self.cost, str) else self.name

    @cached_property
    def is_complex(self) -> bool:
        return any(map(is_complex, self.precision.of("a")))

    @cached_property
    def scalar_type(self) -> TypeName:
        """That of the accumulator, or beside s32 one that holds all its values."""
        return "f64" if self.precision.accumulator == "s32" else self.precision.accumulator or "f32"

    @cached_property
    def is_scaled(self) -> bool:
        return "scaled_epilogue" in self.arguments

    @cached_property
    def batched(self) -> bool:
        return "d.batch_stride" in self.words or ("d.map" in self.words and "batch" in self.words)

    @cached_property
    def cluster(self) -> tuple[int, int, int]:
        return three(self.launch.cluster)

    @cached_property
    def depth(self) -> int:
        """The K in one step of a gemm, counting every part of a split."""
        return self.tile[2] * (self.split.parts if self.split else 1)

    @cached_property
    def granules(self) -> tuple[int, ...]:
        """What m, n and k must be multiples of."""
        # A cluster is launched whole, so each of its blocks needs a tile.
        blocks = dict(zip(self.launch.grid or ("tiles_m", "tiles_n"), self.cluster, strict=False))
        tile = {size: extent * blocks.get(f"tiles_{size}", 1) for size, extent in zip("mnk", self.tile, strict=False)}
        given = {str(size): multiple for size, multiple in self.multiples.items()}
        return tuple(given.get(size, 1 if self.ragged else tile.get(size, 1)) for size in "mnk")

    @property
    def refuses_complex_c(self) -> bool:
        """`epilogue` reads the two parts of a complex C side by side, which a real column-major C does not have."""
        return not self.is_complex and (self.layout.c or self.layout.d) == "column"

    @cached_property
    def needs(self) -> dict[str, Needs]:
        """For each matrix that the kernel takes."""
        found: dict[str, Needs] = {}
        matrix: Matrix
        for matrix in ("a", "b", "c", "d"):
            mapped = f"{matrix}.map" in self.words
            if mapped or matrix in self.words:
                order: Order = getattr(self.layout, matrix) or self.layout.d
                stride = f"{matrix}.column_stride" if order == "column" else f"{matrix}.row_stride"
                leading = mapped or f"ld{matrix}" in self.words
                found[matrix] = Needs(
                    order,
                    self.alignment.get(matrix, 256),
                    "leading" if leading else "any" if stride in self.words else "none",
                    broadcasts=not mapped or f"{matrix}.batches" in self.words,
                    mapped=mapped,
                    overruns=mapped and matrix == "d",
                    conjugates=f"{matrix}.conjugate" in self.words,
                    planes=f"{matrix}.imag" in self.words
                    or (matrix == "c" and order == "any" and "paired" in self.words and not self.is_complex),
                    blocks=f"{matrix}.row_block" in self.words,
                )
        return found


class Contents(Record, frozen=True):
    """Of a file, whose entries may be templates."""

    version: Literal[1]
    operations: tuple[dict[Any, Any], ...] = ()
    activations: tuple[OwnActivation, ...] = ()


def three(dimensions: tuple[int, ...]) -> tuple[int, int, int]:
    x, y, z = (*dimensions, 1, 1)[:3]
    return x, y, z
