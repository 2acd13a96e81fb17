"""Sizes the boxes that a `batched` or `deep` operation copies to shared memory. See `kernels/boxes.py`."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from hilt.manifest.schema import Operation
from hilt.planner.problem import Boxes, Operand, Place, Plane, Problem, Unfit, round_up

Extents = tuple[int, int, int]  # batches, rows, columns

_SKIPPED_GAP = 64  # bytes between runs, below which it is as cheap to copy the gap too
_CONFLICTING = 64  # rows whose length is a multiple of this would fall in the same banks


def _runs(operand: Operand, extents: Extents, is_written: bool) -> tuple[tuple[int, ...], int]:
    """The outer axes, innermost first, and the bytes of each run."""
    size, across = operand.element_bytes, operand.pairs[1]
    counts = (extents[0], extents[1] >> operand.pairs[0], extents[2] >> across)
    axes = sorted((stride * size, axis) for axis, stride in enumerate(operand.strides) if stride and counts[axis] > 1)
    run, is_whole, padded = size << across, True, None
    for index, (stride, axis) in enumerate(axes):
        beyond, is_dense = axes[index + 1 :], is_whole and stride == run
        if not beyond and (not is_dense if is_written else stride >= run + _SKIPPED_GAP):
            return (axis,), run
        if is_written and not is_dense:
            raise Unfit(f"{operand.buffer} has gaps along more than one axis")
        is_whole = extents[axis] == operand.shape[axis]
        is_regular = not beyond or (is_whole and beyond == [(counts[axis] * stride, 0)])
        if not padded and is_regular and stride % _CONFLICTING == 0 and stride >= run:
            padded = (axis, *(other for _, other in beyond)), run
        run += (counts[axis] - 1) * stride
    return padded or ((), run)


def _place(operation: Operation, problem: Problem, name: str, extents: Extents, along: int, offset: int) -> Place:
    """`extents` are the operand's own, and `along` is an axis of D."""
    operand: Operand = getattr(problem, name)
    size, (down, across), k_axis = operand.element_bytes, operand.pairs, {"a": 2, "b": 1}.get(name)
    if min(operand.strides) < 0 or (operand.imag and operand.imag != Plane(operand.buffer, size)):
        raise Unfit(f"{operand.buffer} is reversed or planar")
    counts, (outer, run) = (extents[0], extents[1] >> down, extents[2] >> across), _runs(operand, extents, name == "d")
    steps = [stride * size * (count > 1) for stride, count in zip(operand.strides, counts, strict=True)]
    stride, pitch, end = 0, 0, run + 15
    if outer:
        # No vector may hold bytes of two runs. Then the pitch is what spreads a team's loads over the banks.
        stride, spread = steps[outer[0]], 32 if size == 8 or (size == 4 and outer[0] == k_axis) else 16
        end = pitch = round_up(run + spread + 16 + 16 * (stride % 16 > 0), 2 * spread) - spread + stride % 16
        for axis in outer:
            steps[axis], end = end, end * counts[axis]
    threads = 32 * operation.kernel.warps
    shift = (min((run + 15 * (stride % 16 > 0) + 15) // 16, threads) - 1).bit_length()
    hop = 0 if along == k_axis else steps[along] * (1, operation.tile[0] >> down, operation.tile[1] >> across)[along]
    mask, runs = sum(1 << axis for axis in outer), math.prod(counts[axis] for axis in outer)
    return Place(
        offset, offset + round_up(end, 16), steps[0], steps[1], steps[2], mask, pitch, stride, shift, hop, runs
    )


def teams_of(operation: Operation) -> int:
    return operation.kernel.warps * (32 if operation.opcode == "simt" else 1)


def for_products(operation: Operation, problem: Problem, blocks: int) -> Boxes:
    """With all of K, as long on one axis as the staging allows, but no longer than gives so many blocks."""
    batch, m, n, k = problem.sizes
    tile = (1, *operation.tile[:2])

    def boxes(extents: Extents, along: int) -> Boxes:
        items, rows, columns = extents
        a = _place(operation, problem, "a", (items, rows, k), along, 0)
        b = _place(operation, problem, "b", (items, k, columns), along, a.end)
        return Boxes(*extents, k, (a, b, _place(operation, problem, "d", extents, along, b.end)), along)

    extents, along = [1, m, n], 0
    if batch < max(m // tile[1], n // tile[2], 2) or boxes((1, m, n), 0).size > operation.staging:
        along = 1 if m >= n else 2
        extents[along], other = tile[along], 3 - along
        while boxes((1, extents[1], extents[2]), along).size > operation.staging and extents[other] > tile[other]:
            extents[other] = round_up(-(-extents[other] // 2), tile[other])

    def with_turns(turns: int) -> Boxes:
        extents[along] = turns * tile[along]
        return boxes((extents[0], extents[1], extents[2]), along)

    others = [axis for axis in range(3) if axis != along]
    tiles = math.prod(-(-extents[axis] // tile[axis]) for axis in others)
    sharing = max(teams_of(operation) // tiles, 1).bit_length() - 1
    turns = -(-problem.sizes[along] // tile[along])
    wanted = turns * math.prod(-(-problem.sizes[axis] // extents[axis]) for axis in others) // blocks
    best = _largest(with_turns, min(turns, max(wanted, 1 << sharing)), 1 << sharing, operation.staging)
    return replace(best, sharing=sharing)


def for_tile(operation: Operation, problem: Problem, k: int) -> Boxes:
    """For one tile, as deep as a stage allows."""
    rows, columns = min(operation.tile[0], problem.sizes[1]), min(operation.tile[1], problem.sizes[2])

    def with_steps(steps: int) -> Boxes:
        depth = steps * operation.tile[2]
        a = _place(operation, problem, "a", (1, rows, depth), 0, 0)
        return Boxes(1, rows, columns, depth, (a, _place(operation, problem, "b", (1, depth, columns), 0, a.end)))

    return _largest(with_steps, max(1, -(-k // operation.tile[2])), 1, operation.staging)


def _largest(make: Callable[[int], Boxes], count: int, multiple: int, room: int) -> Boxes:
    """Sizes are nearly in proportion to the count, so this ends in a few tries."""
    while (boxes := make(count)).size > room:
        if count == 1:
            raise Unfit(f"one tile of it needs {boxes.size} bytes of staging, and it has {room}")
        count = max(1, count * room // boxes.size)
        count -= count % multiple if count > multiple else 0
    return boxes
