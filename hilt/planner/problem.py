"""A request without its pointers: all that selection may depend on."""

import itertools
import math
import operator
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from hilt.library.calls import Address
from hilt.manifest.schema import Split
from hilt.manifest.vocabulary import TYPES, Accuracy, SplitMode, TypeName, is_complex

BEST_ALIGNMENT = 256


class Unfit(Exception):  # noqa: N818 - it is an answer, not an error
    """An operation cannot serve a problem. The message is the reason."""


def alignment_of(address: int) -> int:
    address |= BEST_ALIGNMENT
    return address & -address


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


class Parts(Struct, frozen=True):
    """A split made ahead of time, of a matrix with K contiguous that starts its buffer. Offsets are in bytes."""

    split: Split
    run: int  # of K, after which the next part follows
    k: int
    view: tuple[tuple[bool, bool], bool]  # the `pairs` and `conjugate` of what was split
    pitch: int  # elements between the matrix's own lines
    offset: int  # of the parts
    stride: int  # elements between their lines
    flags: int  # of whether any line is flagged; a flag for each follows


class Plane(Struct, frozen=True):
    """Where imaginary parts lie: in this buffer, so many bytes past the offset of the real ones."""

    buffer: str
    distance: int = 0


class Operand(Struct, frozen=True, cache_hash=True):
    """A strided view into a named buffer: one or more batch axes, then rows and columns.

    A complex matrix has a complex type, or a real one and `imag`. Along an axis with `pairs`, the shape counts each
    element twice, and the stride is between pairs.
    """

    buffer: str
    dtype: TypeName
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in elements
    alignment: int = BEST_ALIGNMENT  # of the first element, in bytes
    offset: int = 0  # of the first element, in bytes
    negate: bool = False
    parts: Parts | None = None
    conjugate: bool = False
    imag: Plane | None = None
    pairs: tuple[bool, bool] = (False, False)  # rows, columns
    # For the rows and the columns: how many make a block, and their stride inside it. `strides` are between blocks.
    blocks: tuple[tuple[int, int], ...] | None = None
    grain: tuple[int, int] = (0, 0)  # of a scale: one element serves 2^grain rows, and columns

    @property
    def is_complex(self) -> bool:
        """A real view of a complex matrix is not."""
        return is_complex(self.dtype) or (self.imag is not None and not any(self.pairs))

    @property
    def element_bytes(self) -> int:
        """Rounded up."""
        return TYPES[self.dtype].size

    def bytes_of(self, count: int) -> int:
        return TYPES[self.dtype].bytes_of(count)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        """The shape with each broadcast axis cut to one."""
        return tuple(size if stride else min(size, 1) for size, stride in zip(self.shape, self.strides, strict=True))

    @property
    def stored_bytes(self) -> int:
        count = math.prod(itertools.compress(self.shape, self.strides)) >> sum(self.grain)
        return self.bytes_of(count) * all(self.shape)

    @property
    def span(self) -> int:
        """The elements from the lowest address to the highest."""
        lasts = [max(size - 1, 0) for size in (1, *self.shape)]  # so that a vector has two axes too
        inside = 0
        for axis, (size, inner), shift in zip((-2, -1), self.blocks or ((1, 0), (1, 0)), self.grain, strict=True):
            inside, lasts[axis] = inside + abs(inner) * min(lasts[axis], size - 1), lasts[axis] // size >> shift
        return 1 + inside + sum(abs(stride) * last for last, stride in zip(lasts[1:], self.strides, strict=True))

    @property
    def is_column_major(self) -> bool:
        """Whether neighbours in a column lie closer together than those in a row."""
        *_, rows, columns = self.shape
        *_, down, across = self.strides
        if self.blocks:
            down, across = (
                inner if size > 1 else x for (size, inner), x in zip(self.blocks, (down, across), strict=True)
            )
        return rows > 1 and (columns == 1 or 0 < abs(down) < abs(across))

    def transposed(self) -> Operand:
        *batch, rows, columns = self.shape
        *steps, down, across = self.strides
        turned = replace(self, shape=(*batch, columns, rows), strides=(*steps, across, down))
        if self.blocks or self.grain[0] != self.grain[1]:
            turned = replace(turned, blocks=self.blocks and self.blocks[::-1], grain=self.grain[::-1])
        if not self.imag:
            return turned
        # The transpose of an element's block is its conjugate's block.
        return replace(turned, pairs=(self.pairs[1], self.pairs[0]), conjugate=self.conjugate != all(self.pairs))


# Scales and the like, by their argument word. Each is broadcast to the shape of the matrix that it is named for.
Extras = tuple[tuple[str, Operand], ...]


def for_other_side(name: str) -> str:
    return {"a.": "b.", "b.": "a."}.get(name[:2], name[:2]) + name[2:]


def varies_along_k(name: str) -> bool:
    return name.endswith((".scale", ".zero"))


def along_k(extras: Extras) -> Extras:
    """Those that the main loop applies. The rest are the epilogue's."""
    return tuple(pair for pair in extras if varies_along_k(pair[0]))


class Flags(Struct, frozen=True):
    """Where a split marks what it cannot hold: whether there is any, A's rows, and B's columns."""

    any: Address
    rows: Address
    columns: Address


class Cut(Struct, frozen=True):
    """How a `stream-k` operation shares out its rectangles of tiles. `split-k` has only the pieces."""

    whole: int  # so many are not cut
    pieces: int = 1  # of each other one: a head, then tails
    head: int = 0  # in steps of K
    tail: int = 0
    helpers: int = 0  # the clusters that take the tails
    counters: int = 0  # offsets in the workspace
    partials: int = 0


class Place(Struct, frozen=True):
    """The argument `X.place`: how a box of one operand lies in shared memory. Distances are in bytes."""

    offset: int
    end: int
    batch_step: int
    row_step: int
    column_step: int
    outer: int  # a bit for each axis that has a run of bytes at every place along it
    pitch: int  # between runs, or 0 for a lone one
    stride: int  # between them in global memory
    shift: int  # 2^shift threads copy each
    hop: int  # of one turn of the inner loop
    runs: int  # the kernel counts its own, since a box at the edge has fewer


class Boxes(Struct, frozen=True):
    """The argument `box`: what a block of a `batched` or `deep` operation copies."""

    batches: int
    rows: int
    columns: int
    depth: int
    places: tuple[Place, ...]  # of A, B and perhaps D
    along: int = 0  # the axis of the inner loop
    sharing: int = 0  # 2^sharing teams share it
    ahead: int = 0  # a block prefetches for the one so many later

    @property
    def size(self) -> int:
        return self.places[-1].end


class Problem(Struct, frozen=True, cache_hash=True):
    """Every operand has the same batch axes. C and the bias are broadcast to D's shape.

    With `offsets`, the batches are the groups. A, C and D are broadcast over them, and each has only its own rows.
    """

    a: Operand
    b: Operand
    d: Operand
    c: Operand | None = None  # None when beta is 0
    bias: Operand | None = None
    scaled: bool = False  # alpha is not 1
    device_alpha: TypeName | None = None
    device_beta: TypeName | None = None
    activation: str | None = None
    clamped: bool = False
    accuracy: Accuracy = "full"
    aliased: bool = False  # D overlaps an input, other than by being C exactly
    split_k: int | None = None
    split_k_mode: SplitMode | None = None
    batch_invariant: bool = False
    extras: Extras = ()
    numbers: frozenset[str] = frozenset()  # those of the words `gain` and `zero` that are not neutral
    xor: bool = False
    offsets: Operand | None = None
    listed: bool = False  # it is a member of a list that shares one launch
    # The planner sets the rest.
    flags: Flags | None = None  # for the steps of a split product
    paired: bool = False  # it is a complex product, stated as a real one
    cut: Cut | None = None
    boxes: Boxes | None = None
    sliced: bool = False  # the batches are slices of K

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The innermost batch axis, m, n and k."""
        *_, batch, m, n = self.d.shape
        return batch, m, n, self.a.shape[-1]

    @property
    def operands(self) -> dict[str, Operand]:
        given = {"a": self.a, "b": self.b, "d": self.d}
        if self.c:
            given["c"] = self.c
        if self.bias:
            given["bias"] = self.bias
        return given | dict(self.extras) if self.extras else given

    @property
    def traffic(self) -> int:
        return sum(operand.stored_bytes for operand in self.operands.values())

    @property
    def largest(self) -> int:
        """A bound on every size, stride and offset, in elements."""
        return max(
            sum(map(abs, map(operator.mul, x.shape, x.strides, strict=True))) + math.prod(x.shape)
            for x in self.operands.values()
        )

    def changed(self, change: Callable[[str, Operand], Operand]) -> Problem:
        new = {name: change(name, operand) for name, operand in self.operands.items()}
        return replace(self, extras=tuple((name, new.pop(name)) for name, _ in self.extras), **new)

    def swapped(self) -> Problem:
        """The transpose of D, as the product of the transposes of B and A."""
        extras = tuple((for_other_side(name), operand) for name, operand in self.extras)
        return replace(self, a=self.b, b=self.a, extras=extras).changed(lambda _, operand: operand.transposed())
