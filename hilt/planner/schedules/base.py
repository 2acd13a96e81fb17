"""What every schedule has."""

import math
from abc import ABC, abstractmethod

from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation
from hilt.planner.problem import Problem, Unfit

Three = tuple[int, int, int]

GRID_LIMITS = (2**31 - 1, 65535, 65535)
_ACTIVATION_PASSES = {None: 0, "relu": 0.3, "gelu": 1.5}


def tile_counts(operation: Operation, problem: Problem) -> dict[str, int]:
    batch, m, n = problem.d.shape
    down, across = -(-m // operation.tile[0]), -(-n // operation.tile[1])
    return {"tiles_m": down, "tiles_n": across, "batch": batch, "tiles": tiles_of(operation, problem)}


def tiles_of(operation: Operation, problem: Problem) -> int:
    """For groups, the most that there can be."""
    batch, m, n = problem.d.shape
    down = -(-m // operation.tile[0])
    return (down + batch if problem.offsets else down * batch) * -(-n // operation.tile[1])


def steps_of(operation: Operation, problem: Problem) -> int:
    """Of K in one tile, or for a reduce, of slices."""
    if operation.kind != "gemm":
        return -(-problem.a.shape[0] // operation.depth) if operation.kind == "reduce" else 0
    return -(-problem.a.shape[2] // (operation.depth * (problem.d.shape[0] if problem.sliced else 1)))


def epilogue_passes(problem: Problem) -> float:
    """The epilogue's work beyond scaling and a bias on the columns, where a sigmoid counts as 1."""
    row_bias = problem.bias is not None and problem.bias.strides[-2] != 0
    is_wide = problem.d.element_bytes > max(problem.a.element_bytes, 2) and not problem.flags
    others = problem.clamped or row_bias or is_wide
    return _ACTIVATION_PASSES.get(problem.activation, 1) + (3 if problem.c else 1.5 * others)


def overlapped(cost: Cost, busy: float, traffic: int, device: Device) -> float:
    """A soft maximum: work and traffic overlap, but not wholly, and of two memory-bound kernels the less busy wins."""
    moving, power = traffic / (cost.bandwidth * device.bandwidth), cost.sharpness
    return float(cost.launch + (busy**power + moving**power) ** (1 / power))


class Schedule(ABC):
    MOST_PIECES = 1  # into which it cuts K

    @abstractmethod
    def grid(self, operation: Operation, problem: Problem, device: Device) -> Three: ...

    @abstractmethod
    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        """Microseconds of the busiest multiprocessor, if memory keeps up."""

    def least_busy_time(self, operation: Operation, cost: Cost, share: float, steps: int, chain: int) -> float:
        """A cheap bound below `busy_time`, with `share` tiles for each multiprocessor, of so many steps each.

        `chain` of those steps stay in one block, however K is split.
        """
        return max(share, 1) * cost.tile + max(share * steps * cost.step, chain * cost.latency)

    def rereads(self, operation: Operation, problem: Problem, device: Device) -> int:
        """Bytes that come from memory more than once."""
        return 0

    def cluster(self, operation: Operation, problem: Problem) -> Three:
        return operation.cluster

    def arrangements(self, operation: Operation, problem: Problem, device: Device, pieces: int | None) -> list[Problem]:
        """The problem as the kernel may take it: with K in so many pieces, or with None, in any that may be best."""
        if pieces and pieces > 1:
            raise Unfit("it cannot split K inside the kernel")
        return [problem]

    def memory(self, operation: Operation, problem: Problem) -> tuple[int, int]:
        """The counters that an arrangement needs cleared, and its bytes of partial sums."""
        return 0, 0

    def blocks_to_fill(self, operation: Operation, device: Device) -> int:
        return 2 * device.multiprocessors

    def workspace(self, operation: Operation, problem: Problem) -> int:
        per_tile = operation.workspace.per_tile
        return operation.workspace.fixed + (per_tile and per_tile * tiles_of(operation, problem))

    def time(self, operation: Operation, problem: Problem, device: Device, traffic: int) -> float:
        """In microseconds, with `traffic` bytes to move. Infinite for an operation that has no cost."""
        cost = device.cost_of(operation)
        if cost is None:
            return math.inf
        return overlapped(
            cost,
            self.busy_time(operation, cost, problem, device),
            traffic + self.rereads(operation, problem, device),
            device,
        )
