"""`hilt.Packed` and `hilt.Blocked`: matrices whose elements lie in another array, in a way that strides cannot say."""

import copy
import math
import operator
from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

from hilt.errors import ArgumentError, suggestion
from hilt.manifest.vocabulary import PACKED, TYPES, TypeName, type_name

LAYOUTS = ("column_interleaved", "row_interleaved", "column_block_linear", "row_block_linear")


def as_shape(shape: Any, name: str = "shape") -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if hasattr(shape, "__iter__") else (shape,)))
    except TypeError:
        sizes = (-1,)
    if any(size < 0 for size in sizes) or math.prod(filter(None, sizes)) >= 2**56:
        raise ArgumentError(f"{name} is {shape!r}, and must be whole numbers, none negative, of a size that can exist")
    return sizes


def packed_type(dtype: object) -> TypeName:
    if (name := type_name(dtype)) not in PACKED:
        raise ArgumentError(f"dtype is {name}, and the packed types are {', '.join(PACKED)}")
    return name


def packed_axis(axis: Any, rank: int) -> int:
    """Counted from the end."""
    if not (rank and hasattr(axis, "__index__") and axis in (-1, rank - 1, *((-2, rank - 2) if rank > 1 else ()))):
        raise ArgumentError(f"axis is {axis!r}, and must be one of the last two of an array's {rank}")
    return int(axis) % rank - rank


def _turned(axes: tuple[Any, ...]) -> tuple[Any, ...]:
    return (*axes[:-2], *axes[-2:][::-1])


class Encoding(NamedTuple):
    dtype: TypeName | None  # or that of the data
    shape: tuple[int, ...]
    axis: int | None = (
        None  # along which the data's bytes are packed; with None the data is flat, and these say the rest
    )
    strides: tuple[int, ...] = ()  # in elements, between blocks
    blocks: tuple[tuple[int, int], ...] = ()  # as an `Operand` has them


class Encoded(ABC):
    data: Any
    encoding: Encoding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.encoding.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> TypeName:
        return self.encoding.dtype or type_name(self.data.dtype)

    @property
    @abstractmethod
    def T(self) -> Self:  # noqa: N802
        """A view with the last two axes exchanged."""

    def holding(self, data: Any, **changes: Any) -> Self:
        other = copy.copy(self)
        other.data, other.encoding = data, self.encoding._replace(**changes)
        return other

    def __repr__(self) -> str:
        return f"hilt.{type(self).__name__}(shape={self.shape}, dtype={self.dtype}, in a {type(self.data).__name__})"


class Packed(Encoded):
    """Bytes that each hold several elements along `axis`, the first in the lowest bits.

    `shape` is that of the elements. By default they fill every byte.
    """

    def __init__(self, data: Any, dtype: object, shape: Any = None, axis: int = -1) -> None:
        if not hasattr(data, "shape"):
            raise ArgumentError(f"data is a {type(data).__name__}, and must be an array of bytes")
        name, full = packed_type(dtype), list(data.shape)
        axis, count = packed_axis(axis, len(full)), 8 // TYPES[name].bits
        full[axis] *= count
        given = list(full if shape is None else as_shape(shape))
        if len(given) != len(full) or any(
            not 0 <= x - y < (count if i == axis else 1)
            for i, (x, y) in enumerate(zip(full, given, strict=True), -len(full))
        ):
            raise ArgumentError(
                f"shape is {tuple(given)}, and {tuple(data.shape)} bytes along axis {axis} hold {tuple(full)} {name}"
            )
        self.data, self.encoding = data, Encoding(name, tuple(given), axis)

    @property
    def axis(self) -> int:
        """Counted from the end."""
        return self.encoding.axis or -1

    @property
    def T(self) -> Self:  # noqa: N802
        if self.ndim < 2:
            return self
        return self.holding(self.data.swapaxes(-1, -2), shape=_turned(self.shape), axis=-3 - self.axis)


class Blocked(Encoded):
    """A matrix, or a batch of them one after another, in a contiguous array and in one of `LAYOUTS`.

    `block` is the interleave, or a block's rows and columns. `ld` counts the elements from one line of blocks to the
    next. With a packed `dtype`, the data is bytes.
    """

    def __init__(
        self, data: Any, shape: Any, layout: str, block: Any, ld: int | None = None, dtype: object = None
    ) -> None:
        shape, sizes = as_shape(shape), as_shape(block, "block")
        if layout not in LAYOUTS:
            raise ArgumentError(f"layout is {layout!r}{suggestion(layout, LAYOUTS)}")
        if len(shape) not in (2, 3):
            raise ArgumentError(f"shape is {shape}: give (rows, columns), or (batch, rows, columns)")
        is_interleaved, by_columns = layout.endswith("interleaved"), layout.startswith("column")
        if 0 in sizes or len(sizes) != (1 if is_interleaved else 2):
            wanted = "one positive number" if is_interleaved else "(rows, columns), both positive"
            raise ArgumentError(f"block is {block!r}, and for {layout} it must be {wanted}")

        # Worked out for the row-major layouts. Each column-major one is the transpose.
        rows, columns = shape[:-3:-1] if by_columns else shape[-2:]
        height, width = (sizes[0], 1) if is_interleaved else sizes[::-1] if by_columns else sizes
        least = -(-columns // width) * height * width
        (ld,) = as_shape(least if ld is None else ld, "ld")
        if ld < least:
            raise ArgumentError(f"ld is {ld}, and a line of blocks of this matrix has {least} elements")
        name = None if dtype is None else packed_type(dtype)
        if name and (run := height if is_interleaved else width) * TYPES[name].bits % 8 + ld * TYPES[name].bits % 8:
            raise ArgumentError(f"{run} elements lie together and ld is {ld}: for {name}, both must fill whole bytes")
        strides = (-(-rows // height) * ld, ld, height * width)[-len(shape) :]
        blocks = ((height, width), (width, 1))
        turn = _turned if by_columns else tuple
        self.data, self.encoding = data, Encoding(name, shape, None, turn(strides), turn(blocks))

    @property
    def T(self) -> Self:  # noqa: N802
        _, shape, _, strides, blocks = self.encoding
        return self.holding(self.data, shape=_turned(shape), strides=_turned(strides), blocks=_turned(blocks))

    @property
    def length(self) -> int:
        """The elements that its whole blocks span."""
        return span_of_blocks(self.encoding)


def split_axes(encoding: Encoding) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The shape and strides of a blocked matrix's whole blocks, with two axes for its rows and two for its columns."""
    shape, strides = list(encoding.shape[:-2]), list(encoding.strides[:-2])
    for size, stride, (block, inner) in zip(encoding.shape[-2:], encoding.strides[-2:], encoding.blocks, strict=True):
        shape += [-(-size // block), block]
        strides += [stride, inner]
    return tuple(shape), tuple(strides)


def span_of_blocks(encoding: Encoding) -> int:
    shape, strides = split_axes(encoding)
    return all(shape) * (1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True)))
