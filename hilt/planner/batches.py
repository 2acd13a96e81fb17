"""Folds batch axes together, and cuts a problem into pieces that one launch can take."""

import itertools
import math
from collections.abc import Iterator

from msgspec.structs import replace

from hilt.planner.problem import Operand, Problem, alignment_of, round_up

Panel = tuple[int, int, int]  # the most batches, rows and columns of D in one piece


def _side(name: str) -> str:
    """The matrix whose axes this operand has."""
    return name.partition(".")[0]


def folded(problem: Problem) -> Problem:
    """The same work with the fewest batch axes, the longest innermost. A batch that shares B joins m."""
    if problem.d.shape[:-2] == (1,) or problem.offsets:
        return problem
    operands = problem.operands
    *batch, m, _ = problem.d.shape
    # An axis is its length and each operand's stride. Along m, B stands still.
    of_b = [_side(name) == "b" for name in operands]
    rows = (m, [0 if still else operand.strides[-2] for still, operand in zip(of_b, operands.values(), strict=True)])
    axes = [(size, [operand.strides[axis] for operand in operands.values()]) for axis, size in enumerate(batch)]
    kept: list[tuple[int, list[int]]] = []
    for size, strides in sorted(axes, key=lambda axis: abs(axis[1][2])):
        if size == 1:
            continue
        if rows[0] == 1 and not any(itertools.compress(strides, of_b)):
            rows = (size, strides)
        elif strides == [stride * rows[0] for stride in rows[1]]:
            rows = (rows[0] * size, rows[1])
        elif kept and strides == [stride * kept[-1][0] for stride in kept[-1][1]]:
            kept[-1] = (kept[-1][0] * size, kept[-1][1])
        else:
            kept.append((size, strides))
    kept = sorted(kept, key=lambda axis: axis[0]) or [(1, [0] * len(operands))]

    def fold(name: str, operand: Operand) -> Operand:
        place = list(operands).index(name)
        height, down = (operand.shape[-2], operand.strides[-2]) if of_b[place] else (rows[0], rows[1][place])
        shape = (*(size for size, _ in kept), height, operand.shape[-1])
        return replace(operand, shape=shape, strides=(*(steps[place] for _, steps in kept), down, operand.strides[-1]))

    return problem.changed(fold)


def with_rounded_rows(problem: Problem) -> Problem | None:
    """With m rounded up to where the count of tiles may next change. None if strides depend on m."""
    *batch, m, _ = problem.d.shape
    if batch != [1] or problem.offsets or any(x.is_column_major for x in (problem.a, problem.d, problem.c) if x):
        return None
    unit = 1 << max((m - 1).bit_length() - 10, 6 if m > 512 else 5 if m > 128 else 4)
    return with_rows(problem, 1 << (m - 1).bit_length() if m < 16 else round_up(m, unit))


def with_rows(problem: Problem, rows: int) -> Problem:
    return problem.changed(lambda name, x: x if _side(name) == "b" else replace(x, shape=(1, rows, x.shape[2])))


def whole(problem: Problem) -> Panel:
    return problem.sizes[:3]


def pieces(problem: Problem, panel: Panel) -> Iterator[Problem]:
    """Problems with one batch axis that together make up this one."""
    steps = _steps(problem, panel)
    for corner in itertools.product(*map(range, itertools.repeat(0), problem.d.shape, steps)):
        yield _piece(problem, corner, steps)


def kinds_of_piece(problem: Problem, panel: Panel) -> list[tuple[int, Problem]]:
    """One piece of each shape, with how many there are like it."""
    if len(problem.d.shape) == 3 and panel == problem.d.shape:
        return [(1, problem)]
    steps = _steps(problem, panel)
    choices = [
        [(count, start) for count, start in ((size // step, 0), (min(size % step, 1), size - size % step)) if count]
        for size, step in zip(problem.d.shape, steps, strict=True)
    ]
    return [
        (math.prod(count for count, _ in choice), _piece(problem, tuple(start for _, start in choice), steps))
        for choice in itertools.product(*choices)
    ]


def _steps(problem: Problem, panel: Panel) -> tuple[int, ...]:
    return (1,) * (len(problem.d.shape) - 3) + panel


def _piece(problem: Problem, corner: tuple[int, ...], steps: tuple[int, ...]) -> Problem:
    rank = len(corner)

    def cut(name: str, operand: Operand) -> Operand:
        shape, offset, alignment = list(operand.shape), operand.offset, operand.alignment
        inner = {"a": rank - 1, "b": rank - 2}.get(_side(name))  # K is never cut
        for axis in range(rank):
            if axis != inner and steps[axis] < problem.d.shape[axis]:
                stride, grain = operand.strides[axis], (*(0,) * rank, *operand.grain)[axis + 2]
                shape[axis] = min(steps[axis], shape[axis] - corner[axis])
                offset += operand.bytes_of((corner[axis] >> grain) * stride)
                # The worst of all the pieces, so that those of one shape are served alike.
                alignment = min(alignment, alignment_of(operand.bytes_of(steps[axis] * stride)))
        return replace(
            operand, shape=tuple(shape[-3:]), strides=operand.strides[-3:], offset=offset, alignment=alignment
        )

    return problem.changed(cut)
