"""How an operation spreads its tiles over the device: its grid, its workspace and its cost."""

import math
from abc import ABC, abstractmethod

from hilt.library.calls import Address
from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation, three
from hilt.manifest.vocabulary import TYPES
from hilt.manifest.words import CUT_MEMORY
from hilt.planner.cuts import Wave
from hilt.planner.problem import Cut, Problem, round_up

GRID_LIMITS = (2**31 - 1, 65535, 65535)
ATTAINED_BANDWIDTH = 0.88  # the share of the peak that a large copy reaches


def tile_counts(operation: Operation, problem: Problem) -> dict[str, int]:
    batch, m, n, _ = problem.sizes
    down, across = -(-m // operation.tile[0]), -(-n // operation.tile[1])
    return {"tiles_m": down, "tiles_n": across, "batch": batch, "tiles": down * across * batch}


def epilogue_passes(problem: Problem) -> float:
    """The epilogue's work beyond scaling and a bias on the columns, where a sigmoid counts as 1."""
    activation = {None: 0, "relu": 0.3, "gelu": 1.5}.get(problem.activation, 1)
    row_bias = problem.bias is not None and problem.bias.strides[-2] != 0
    others = problem.clamped or row_bias or (problem.d.dtype != problem.a.dtype and not problem.flags)
    return activation + (3 if problem.c else 1.5 * others)


class Schedule(ABC):
    @abstractmethod
    def grid(self, operation: Operation, problem: Problem, device: Device) -> tuple[int, int, int]: ...

    @abstractmethod
    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        """Microseconds of the busiest multiprocessor, if memory keeps up."""

    def cut(self, operation: Operation, problem: Problem, device: Device) -> Cut | None:
        """A way to cut K that may be faster than leaving it whole."""
        return None

    def workspace(self, operation: Operation, problem: Problem) -> int:
        per_tile = operation.workspace.per_tile
        return operation.workspace.fixed + (per_tile and per_tile * tile_counts(operation, problem)["tiles"])

    def time(self, operation: Operation, problem: Problem, device: Device, traffic: int) -> float:
        """In microseconds, with `traffic` bytes to move. Infinite for an operation that states no cost."""
        cost = operation.cost
        if cost is None:
            return math.inf
        busy = self.busy_time(operation, cost, problem, device)
        moving = traffic / (ATTAINED_BANDWIDTH * device.bandwidth)
        # A soft maximum: the two overlap, but not wholly, and of two memory-bound kernels the less busy wins.
        return float(cost.launch + (busy**4 + moving**4) ** 0.25)

    @staticmethod
    def steps(operation: Operation, problem: Problem) -> int:
        return -(-problem.sizes[3] // operation.depth) if operation.kind == "gemm" else 0


class Tiled(Schedule):
    """One block for each tile."""

    def grid(self, operation: Operation, problem: Problem, device: Device) -> tuple[int, int, int]:
        counts = tile_counts(operation, problem)
        sizes = three(tuple(counts[size] if isinstance(size, str) else size for size in operation.launch.grid or ()))
        return three(tuple(map(round_up, sizes, operation.cluster)))

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        waves = -(-tile_counts(operation, problem)["tiles"] // device.multiprocessors)
        steps = self.steps(operation, problem)
        tile = cost.tile + cost.epilogue * epilogue_passes(problem)
        # Blocks that share a multiprocessor hide each other's latency; a lone one cannot.
        return waves * tile + steps * max(waves * cost.step, cost.latency)


class Persistent(Schedule):
    """One block for each multiprocessor. A cluster of x by y blocks takes x by y tiles at a time."""

    def grid(self, operation: Operation, problem: Problem, device: Device) -> tuple[int, int, int]:
        x, y, z = operation.cluster
        return x * min(self._shares(operation, problem, device)), y, z

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        rectangles, clusters = self._shares(operation, problem, device)
        waves = -(-rectangles // clusters)
        step = self._step(cost, problem, device, waves, rectangles / (waves * clusters))
        return self._waves(cost, problem, waves, self.steps(operation, problem) * step)

    @staticmethod
    def _step(cost: Cost, problem: Problem, device: Device, waves: int, load: float) -> float:
        # Every wave after the first reads again from memory what L2 could not keep.
        _, m, n, k = problem.sizes
        missed = max(0, 1 - device.cache / 2 / max(1, (m + n) * k * problem.a.element_bytes)) * (1 - 1 / waves)
        # Tiles go faster on a card that is not full: it runs at a higher clock, with more of L2 for each.
        return cost.latency + load * (cost.step - cost.latency) + missed * cost.uncached

    @staticmethod
    def _waves(cost: Cost, problem: Problem, waves: int, main: float) -> float:
        epilogue = cost.tile + cost.epilogue * epilogue_passes(problem)
        if cost.overlapped:  # two groups take turns, so a pair of tiles needs two main loops, or one and an epilogue
            return main + epilogue + (waves - 1) * max(main, (main + epilogue) / 2)
        return waves * (main + epilogue)

    @staticmethod
    def _shares(operation: Operation, problem: Problem, device: Device) -> tuple[int, int]:
        """How many rectangles of tiles there are, and how many clusters fit on the device."""
        return _rectangles(operation, problem), max(1, device.multiprocessors // math.prod(operation.cluster))


class StreamK(Persistent):
    """Persistent, and K may be cut in the last wave. The kernel adds the pieces itself."""

    COUNTERS = 32  # for each tile that is cut: one for each warp that a block can have

    def grid(self, operation: Operation, problem: Problem, device: Device) -> tuple[int, int, int]:
        (x, y, z), helpers = operation.cluster, problem.cut.helpers if problem.cut else 0
        rectangles, clusters = self._shares(operation, problem, device)
        return x * min(rectangles + helpers, clusters), y, z

    def cut(self, operation: Operation, problem: Problem, device: Device) -> Cut | None:
        cost = operation.cost
        wave = self._last_wave(operation, cost, problem, device, cost.step) if cost and cost.merge else None
        return wave.best_cut() if wave and wave.rectangles else None

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        if not problem.cut:
            return super().busy_time(operation, cost, problem, device)
        rectangles, clusters = self._shares(operation, problem, device)
        waves = -(-rectangles // clusters)
        step = self._step(cost, problem, device, waves, min(1, (rectangles + problem.cut.helpers) / clusters))
        last = self._last_wave(operation, cost, problem, device, step)
        return self._waves(cost, problem, waves, last.steps * step) - last.steps * step + last.time(problem.cut)

    def _last_wave(self, operation: Operation, cost: Cost, problem: Problem, device: Device, step: float) -> Wave:
        rectangles, clusters = self._shares(operation, problem, device)
        left = rectangles % clusters
        return Wave(rectangles - left, left, clusters, self.steps(operation, problem), step, cost.merge)

    @classmethod
    def memory(cls, operation: Operation, problem: Problem, cut: Cut) -> tuple[int, int]:
        """The counters that a cut needs, and its bytes of partial sums."""
        tiles = (_rectangles(operation, problem) - cut.whole) * math.prod(operation.cluster)
        sums = math.prod(operation.tile[:2]) * TYPES[operation.precision.accumulator or "f32"].size
        return tiles * cls.COUNTERS, tiles * cut.pieces * sums

    @staticmethod
    def argument(operation: Operation, problem: Problem, field: str) -> int | Address:
        value: int = getattr(problem.cut or Cut(_rectangles(operation, problem)), field)
        if field in CUT_MEMORY:
            return Address("workspace", value) if problem.cut else 0
        return value * operation.depth if field in ("head", "tail") else value


def _rectangles(operation: Operation, problem: Problem) -> int:
    x, y, _ = operation.cluster
    batch, m, n, _ = problem.sizes
    return -(-m // (x * operation.tile[0])) * -(-n // (y * operation.tile[1])) * batch


SCHEDULES: dict[str, Schedule] = {"tiled": Tiled(), "persistent": Persistent(), "stream-k": StreamK()}
