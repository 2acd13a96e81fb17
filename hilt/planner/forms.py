"""Whether an operand is in the form that a kernel needs, and a place for a copy that is."""

from msgspec.structs import replace

from hilt.manifest.schema import Needs
from hilt.manifest.vocabulary import COMPLEX, TYPES, TypeName
from hilt.planner.complexes import flattened
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Plane, round_up

MAP_STRIDE_LIMIT = 2**40  # in bytes, from cuTensorMapEncodeTiled
CACHE_LINE = 128
ALIGNED_ROWS = Needs("row", 16, "leading", broadcasts=True, mapped=False)


def as_needed(operand: Operand, needs: Needs) -> Operand | None:
    """The operand as the kernel takes it, or None if it must be packed.

    The stride of an axis of length 1 means nothing, so it is set to whatever suits the kernel.
    """
    if operand.alignment < needs.alignment or (operand.conjugate and not needs.conjugates):
        return None
    if operand.blocks:
        return operand if needs.blocks else None
    if operand.imag and not (needs.planes and any(operand.pairs)):
        operand = flattened(operand)
        if operand.imag:
            return None
    if needs.planes:
        if needs.order != "any" and operand.is_column_major != (needs.order == "column"):
            return None
        needs = needs._replace(order="any")
    batches, lines, length = operand.shape
    between, across, along = operand.strides
    if needs.order == "column":
        lines, length, across, along = length, lines, along, across
    unit = needs.stride_unit(TYPES[operand.dtype].bits)
    if batches == 1:
        between = 0
    if needs.order == "any":
        across, along = across if lines > 1 else 0, along if length > 1 else 0
        fits = True
    else:
        if lines <= 1:
            across = length if needs.stride == "none" else round_up(length, unit)
        fits = length <= 1 or along == 1
        along = 1
        if needs.stride == "none":
            fits &= across == length
        else:
            fits &= across % unit == 0 and (needs.stride == "any" or across >= length)
    fits &= between % unit == 0 and (between > 0 or batches == 1 or needs.broadcasts)
    if needs.mapped:
        fits &= between >= 0 and max(between, across) * operand.element_bytes < MAP_STRIDE_LIMIT
    if not fits or (needs.overruns and length * operand.element_bytes % 16):
        return None
    strides = (between, along, across) if needs.order == "column" else (between, across, along)
    return operand if strides == operand.strides else replace(operand, strides=strides)


class Workspace:
    """Hands out places in the buffer of that name."""

    def __init__(self, start: int = 0) -> None:
        self.end = start

    def take(self, size: int) -> int:
        start, self.end = self.end, round_up(self.end + size, BEST_ALIGNMENT)
        return start

    def matrix(self, dtype: TypeName, shape: tuple[int, ...], needs: Needs, shared: bool = False) -> Operand:
        """A new operand in the needed form. If `shared`, every batch is the same matrix."""
        *batch, rows, columns = shape
        lines, length = (columns, rows) if needs.order == "column" else (rows, columns)
        bits = TYPES[dtype].bits
        if needs.stride != "none":  # long rows start on a cache line, or each block read would touch two
            length = round_up(length, 8 * (CACHE_LINE if length * bits > 32 * CACHE_LINE else 16) // bits)
        length = round_up(length, 8 // bits or 1)
        strides, step = [1, length] if needs.order == "column" else [length, 1], round_up(lines * length, 128 // bits)
        for count in reversed(batch):
            strides.insert(0, 0 if shared else step)
            step *= 1 if shared else count
        return Operand("workspace", dtype, shape, tuple(strides), offset=self.take(step * bits // 8))

    def copy_of(self, operand: Operand) -> Operand:
        """A place for the operand's stored elements, densely, broadcast as the operand is. Planes are interleaved."""
        dtype, imag = operand.dtype, None
        if operand.imag and dtype in COMPLEX:
            dtype = COMPLEX[dtype]
        elif operand.imag:
            imag = Plane("workspace", operand.element_bytes)
        strides, step = [0] * len(operand.shape), 2 if imag else 1
        for axis in sorted(range(len(strides)), key=lambda axis: abs(operand.strides[axis])):
            if operand.strides[axis]:
                strides[axis], step = step, step * operand.shape[axis]
        offset = self.take(step * TYPES[dtype].size)
        return Operand("workspace", dtype, operand.shape, tuple(strides), offset=offset, imag=imag)
