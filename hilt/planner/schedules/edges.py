"""Keeps tiles inside the matrices. On a busy card the copy engine fills what lies outside more slowly than it loads."""

import math
from typing import Literal

from hilt.manifest.schema import Cost, Operation
from hilt.planner.forms import CACHE_LINE
from hilt.planner.problem import Problem, round_up
from hilt.planner.schedules.base import steps_of

Input = Literal["a", "b"]

ANYWHERE = 2**31 - 1
_ALIGNED = 32  # elements, of which a moved start is a multiple along any contiguous axis
_FEWEST_STEPS = 8  # in a shorter tile, writing part of D twice could cost more than it saves


def _size_and_extent(operation: Operation, problem: Problem, name: Input) -> tuple[int, int]:
    return (problem.d.shape[1], operation.tile[0]) if name == "a" else (problem.d.shape[2], operation.tile[1])


def last_start(operation: Operation, problem: Problem, name: Input) -> int:
    """The row of A, or column of B, to which any later tile moves back.

    Two tiles then write the same part of D. So neither may read it as C, and K must be cut alike in both.
    """
    may_overlap = "edge.last_row" in operation.words and not problem.c and not (problem.cut and problem.cut.whole)
    if not may_overlap or steps_of(operation, problem) < _FEWEST_STEPS:
        return ANYWHERE
    size, extent = _size_and_extent(operation, problem, name)
    return round_up(max(size - extent, 0), 1 if name == "a" and operation.layout.a == "row" else _ALIGNED)


def absent_lines(operation: Operation, problem: Problem, name: Input) -> int:
    """Those that the input's box leaves out, where it is one tile's whole load and the input is smaller than that."""
    (size, extent), tensor_map = _size_and_extent(operation, problem, name), operation.tensor_maps.get(name)
    if size >= extent or not (tensor_map and tensor_map.shrinks and tensor_map.box[0] == extent):
        return 0
    return (extent - size) * (operation.needs[name].order == ("row" if name == "a" else "column"))


def edge_argument(operation: Operation, problem: Problem, field: str) -> int:
    if field == "absent":
        return absent_lines(operation, problem, "a") + absent_lines(operation, problem, "b")
    return last_start(operation, problem, "a" if field == "last_row" else "b")


def _void_lines(operation: Operation, problem: Problem, name: Input) -> float:
    """Loaded from outside the input, by the average tile."""
    size, extent = _size_and_extent(operation, problem, name)
    if size % extent == 0:
        return 0
    start = min(size - size % extent, last_start(operation, problem, name))
    return (start + extent - size - absent_lines(operation, problem, name)) / -(-size // extent)


def awkward_loads(operation: Operation, cost: Cost, problem: Problem) -> float:
    """What the copy engine adds to a step for lines that straddle two cache lines, lie outside, or are mostly empty."""
    (rows, columns), (_, m, n), skewed = operation.tile[:2], problem.d.shape, 0.0
    for x, extent in ((problem.a, rows), (problem.b, columns)):
        skewed += extent * (1 - math.gcd(x.bytes_of(max(x.strides[1:])), CACHE_LINE) / CACHE_LINE)
    void = _void_lines(operation, problem, "a") + _void_lines(operation, problem, "b")
    lengths = (m * (operation.layout.a == "column"), n * (operation.layout.b == "row"))  # where K is not contiguous
    narrow = sum(max(0, 1 - length * problem.a.element_bytes / CACHE_LINE) ** 2 for length in lengths if length)
    return (cost.skew * skewed + cost.void * void) / (rows + columns) + cost.narrow * narrow
