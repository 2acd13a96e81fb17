"""Copies that stand in for operands which no kernel takes. They are not a choice, so they lie outside the limit."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from hilt.manifest.vocabulary import TYPES, TypeName
from hilt.planner.batches import folded, pieces, whole
from hilt.planner.forms import ALIGNED_ROWS, Workspace
from hilt.planner.problem import Operand, Problem, alignment_of

Copy = tuple[Operand, Operand]  # from, and to

_WRITTEN_AS: dict[TypeName, TypeName] = {"s4": "s8", "u4": "u8"}  # saturating twice is the same as once


class StandIns:
    def __init__(self, problem: Problem) -> None:
        self._memory = Workspace()
        self.inputs: list[Copy] = []
        self.outputs: list[Copy] = []
        for name, operand in problem.operands.items():  # before the batches are folded, which knows nothing of blocks
            if operand.blocks or (name == "d" and operand.dtype in _WRITTEN_AS):
                problem = self._put(problem, name, self._plain(operand, name))
                problem = replace(problem, aliased=problem.aliased and name != "d")

        # No kernel reads a lazy negation, or a planar or conjugated C or bias, or writes over its own input.
        self.folded = problem = folded(problem)
        for name, operand in problem.operands.items():
            unread = name in ("c", "bias") and (operand.imag or operand.conjugate)
            if operand.negate or unread or (name == "d" and problem.aliased):
                problem = self._put(problem, name, self._memory.copy_of(operand))
        self.problem, self.size = problem, self._memory.end

    def _plain(self, operand: Operand, name: str) -> Operand:
        """With K contiguous, and the same lazy flags."""
        dtype = _WRITTEN_AS.get(operand.dtype, operand.dtype) if name == "d" else operand.dtype
        shape = (*operand.stored_shape[:-2], *operand.shape[-2:])
        copy = self._memory.matrix(dtype, shape, ALIGNED_ROWS._replace(order="column" if name == "b" else "row"))
        strides = (
            *(stride * (size > 1) for size, stride in zip(shape[:-2], copy.strides, strict=False)),
            *copy.strides[-2:],
        )
        return replace(copy, shape=operand.shape, strides=strides, negate=operand.negate, conjugate=operand.conjugate)

    def _put(self, problem: Problem, name: str, copy: Operand) -> Problem:
        operand = getattr(problem, name)
        if name == "d":
            self.outputs.insert(0, (copy, operand))
        elif math.prod(operand.shape):
            self.inputs.append((operand, copy))
        return replace(problem, **{name: copy})


def launches_of(copies: list[Copy]) -> Iterator[Copy]:
    """Each with one batch axis."""
    for source, target in copies:
        shape = tuple(map(max, source.stored_shape, target.stored_shape, strict=True))
        for a, d in _in_words(replace(source, shape=shape), replace(target, shape=shape)):
            copy = Problem(a, a, d)
            yield from ((piece.a, piece.d) for piece in pieces(copy, whole(copy)))


def _in_words(source: Operand, target: Operand) -> list[Copy]:
    """A blocked complex matrix is copied as it lies, 64 bits at a time."""
    if not (source.is_complex and (source.blocks or target.blocks)):
        return [(source, target)]
    count = TYPES[source.dtype].size // 8

    def word(x: Operand, index: int) -> Operand:
        blocks = x.blocks and tuple((size, inner * count) for size, inner in x.blocks)
        strides, alignment = tuple(stride * count for stride in x.strides), min(x.alignment, alignment_of(8 * index))
        return Operand(x.buffer, "f64", x.shape, strides, alignment, x.offset + 8 * index, blocks=blocks)

    return [(word(source, index), word(target, index)) for index in range(count)]
