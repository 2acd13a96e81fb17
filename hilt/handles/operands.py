"""States an array as the planner's operand."""

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.manifest.vocabulary import TYPES, real_type
from hilt.planner.problem import Operand, Plane


def operand_of(
    role: str,
    buffer: str,
    array: Description,
    shape: tuple[int, ...],
    alignment: int,
    lacks: tuple[bool, bool] = (False, False),
) -> Operand:
    """Broadcast to `shape`. `lacks` says whether the array has no axis for the rows, and for the columns."""
    size = 1 if array.storage else TYPES[array.dtype].size
    moving = [stride if length > 1 else 0 for length, stride in zip(array.shape, array.strides, strict=True)]
    if alignment < TYPES[real_type(array.dtype)].size or any(stride % size for stride in moving):
        raise ArgumentError(f"{role} has elements that are not aligned to their {TYPES[array.dtype].size} bytes")
    strides = with_axes((0,) * len(shape) + tuple(stride // size for stride in moving), 0, *lacks)[-len(shape) :]
    blocks = None
    if array.blocks:
        own = (
            block if length > 1 else (1, 0) for block, length in zip(array.blocks, (1, *array.shape)[-2:], strict=True)
        )
        blocks = with_axes(tuple(own), (1, 0), *lacks)[-2:]
    imag = Plane(f"{buffer}.imag") if array.planar else None
    flags = (array.negate, array.parts, array.conjugate, imag)
    return Operand(buffer, array.dtype, shape, strides, alignment, 0, *flags, blocks=blocks)


def with_axes[Item](axes: tuple[Item, ...], filler: Item, rows: bool, columns: bool) -> tuple[Item, ...]:
    """Puts back the axes that a 1-D operand takes away."""
    axes = (*axes, filler) if columns else axes
    return (*axes[:-1], filler, axes[-1]) if rows else axes
