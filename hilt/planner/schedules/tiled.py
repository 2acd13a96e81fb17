"""Schedules with a block, or a cluster of them, for each tile."""

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation, three
from hilt.planner.problem import Cut, Problem, Unfit, round_up
from hilt.planner.schedules.base import Schedule, Three, epilogue_passes, steps_of, tile_counts, tiles_of
from hilt.planner.schedules.edges import awkward_loads


def _room(device: Device, cluster: int) -> int:
    """How many blocks get a multiprocessor each. A cluster must fit in one group of those, so large ones leave gaps."""
    return device.multiprocessors if cluster <= 2 else device.multiprocessors * 10 // 11


def _passes(operation: Operation, problem: Problem) -> float:
    """The scaled epilogue has a short loop for the usual cases, and one long one for all the rest."""
    if not operation.is_scaled:
        return epilogue_passes(problem)
    size = problem.d.element_bytes
    return bool(problem.activation or problem.c or problem.clamped or size == 1 or (size == 4 and problem.bias))


class Tiled(Schedule):
    def grid(self, operation: Operation, problem: Problem, device: Device) -> Three:
        counts = tile_counts(operation, problem)
        sizes = three(tuple(counts[size] if isinstance(size, str) else size for size in operation.launch.grid or ()))
        return three(tuple(map(round_up, sizes, self.cluster(operation, problem), strict=True)))

    def rereads(self, operation: Operation, problem: Problem, device: Device) -> int:
        """Tiles go along the rows, so a row of more than one wave has lost B from L2 when the next begins."""
        _, m, n = problem.d.shape
        is_lost = operation.kind == "gemm" and n > operation.tile[1] * device.multiprocessors
        return (
            (m - 1) // operation.tile[0] * size
            if is_lost and (size := problem.b.stored_bytes) > device.cache // 2
            else 0
        )

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        pieces = problem.cut.pieces if problem.cut else 1
        waves = -(-tiles_of(operation, problem) * pieces // _room(device, pieces))
        steps = -(-steps_of(operation, problem) // pieces)
        writing = cost.epilogue * _passes(operation, problem) + cost.copy
        tile = cost.tile + writing / pieces + cost.merge * (pieces - 1)
        # Blocks that share a multiprocessor hide each other's latency; a lone one cannot.
        awkward = waves * awkward_loads(operation, cost, problem) if operation.tensor_maps else 0
        return waves * tile + steps * (max(waves * cost.step, cost.latency) + awkward)


class SplitK(Tiled):
    """The blocks of a cluster along z share a tile's K, and the kernel adds their sums."""

    MOST_PIECES = 8  # blocks in a cluster

    def cluster(self, operation: Operation, problem: Problem) -> Three:
        return 1, 1, problem.cut.pieces if problem.cut else 1

    def arrangements(self, operation: Operation, problem: Problem, device: Device, pieces: int | None) -> list[Problem]:
        steps = steps_of(operation, problem)
        if pieces and min(pieces, steps) > self.MOST_PIECES:
            raise Unfit(f"it splits K in {self.MOST_PIECES} pieces at most")
        # Clusters of a power of two leave the fewest multiprocessors unused.
        tiles = tiles_of(operation, problem)
        filling = next((count for count in (self.MOST_PIECES, 4, 2) if count * tiles <= _room(device, count)), 1)
        most = min(_room(device, self.MOST_PIECES) * (operation.launch.resident or 0) // tiles, self.MOST_PIECES) or 1
        counts = {min(count, steps) for count in ([pieces] if pieces else [1, filling // 2 or 1, filling, most])}
        return [replace(problem, cut=Cut(0, count)) if count > 1 else problem for count in sorted(counts)]
