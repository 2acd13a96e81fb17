"""The schedule of a persistent kernel that finds its own tiles among many products."""

from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation
from hilt.planner.problem import Problem
from hilt.planner.schedules.base import Three, epilogue_passes, steps_of
from hilt.planner.schedules.persistent import Persistent


class Grouped(Persistent):
    """The host does not know how many tiles there are, so every multiprocessor gets a block."""

    def grid(self, operation: Operation, problem: Problem, device: Device) -> Three:
        return device.multiprocessors, 1, 1

    def least_busy_time(self, operation: Operation, cost: Cost, share: float, steps: int, chain: int) -> float:
        return cost.tile

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        """As if each group wasted half a row of tiles."""
        (groups, m, n), (rows, columns, _) = problem.d.shape, operation.tile
        down = max(min(groups, m), m / rows + groups / 2)
        waves = -(-down * -(-n // columns) // device.multiprocessors)
        tile = steps_of(operation, problem) * cost.step + cost.tile + cost.epilogue * epilogue_passes(problem)
        return waves * tile
