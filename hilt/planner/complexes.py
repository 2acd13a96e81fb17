"""States a complex product as a real one, which any operation that takes the whole epilogue can compute.

The columns of A and D become pairs, real then imaginary, and each element of B the block [[re, im], [-im, re]]. With a
real A, B's columns are pairs too, which halves the work. These are only views: a pack or a split writes them out.
"""

from msgspec.structs import replace

from hilt.manifest.vocabulary import TYPES, real_type
from hilt.planner.problem import Operand, Plane, Problem


def lowered(problem: Problem) -> Problem:
    """B must be complex."""
    blocks = problem.a.is_complex

    def lower(name: str, operand: Operand) -> Operand:
        return paired(operand, rows=blocks and name == "b") if operand.is_complex else operand

    return replace(problem.changed(lower), paired=True)


def paired(operand: Operand, rows: bool = False) -> Operand:
    """The real view with paired columns, and if asked, paired rows."""
    if operand.imag is None:
        real = real_type(operand.dtype)
        strides = tuple(2 * stride for stride in operand.strides)
        operand = replace(operand, dtype=real, strides=strides, imag=Plane(operand.buffer, TYPES[real].size))
    *batch, height, width = operand.shape
    return replace(operand, shape=(*batch, height << rows, 2 * width), pairs=(rows, True))


def flattened(operand: Operand) -> Operand:
    """A real view as an ordinary matrix, if that is how it lies in memory. Otherwise it is unchanged."""
    if sum(operand.pairs) != 1 or operand.conjugate or operand.imag != Plane(operand.buffer, operand.element_bytes):
        return operand
    axis, strides = operand.pairs.index(True) - 2, list(operand.strides)
    if strides[axis] != 2 and operand.shape[axis] > 2:
        return operand
    strides[axis] = 1
    return replace(operand, strides=tuple(strides), imag=None, pairs=(False, False))
