"""Schedules with one block for each multiprocessor. A cluster of x by y blocks takes x by y tiles at a time."""

import math

from msgspec.structs import replace

from hilt.library.calls import Address
from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation
from hilt.manifest.vocabulary import MAX_SPLIT_K, TYPES
from hilt.manifest.words import CUT_MEMORY
from hilt.planner.problem import Cut, Problem
from hilt.planner.schedules.base import Schedule, Three, epilogue_passes, steps_of
from hilt.planner.schedules.cuts import Wave, even_cut
from hilt.planner.schedules.edges import awkward_loads


def shares(operation: Operation, problem: Problem, multiprocessors: int = 1) -> tuple[int, int]:
    """How many rectangles of tiles there are, and how many clusters fit on the device."""
    (x, y, z), (batch, m, n) = operation.cluster, problem.d.shape
    rectangles = -(-m // (x * operation.tile[0])) * -(-n // (y * operation.tile[1])) * batch
    return rectangles, multiprocessors // (x * y * z) or 1


class Persistent(Schedule):
    def grid(self, operation: Operation, problem: Problem, device: Device) -> Three:
        (x, y, z), helpers = operation.cluster, problem.cut.helpers if problem.cut else 0
        rectangles, clusters = shares(operation, problem, device.multiprocessors)
        return x * min(rectangles + helpers, clusters), y, z

    def blocks_to_fill(self, operation: Operation, device: Device) -> int:
        return device.multiprocessors

    def time(self, operation: Operation, problem: Problem, device: Device, traffic: int) -> float:
        """On more than half of the card, it cannot set up beside a like kernel before it."""
        cost, time = device.cost_of(operation), super().time(operation, problem, device, traffic)
        if cost and cost.copy and 2 * math.prod(self.grid(operation, problem, device)) > device.multiprocessors:
            return time + cost.copy
        return time

    def least_busy_time(self, operation: Operation, cost: Cost, share: float, steps: int, chain: int) -> float:
        lone = min(cost.step, cost.latency)
        return cost.tile + share * steps * (cost.step - lone) + max(share * steps, chain) * lone

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        (rectangles, clusters), cut = shares(operation, problem, device.multiprocessors), problem.cut
        waves, steps = -(-rectangles // clusters), steps_of(operation, problem)
        load = min(1, (rectangles + cut.helpers) / clusters) if cut else rectangles / (waves * clusters)
        # Every wave after the first reads again from memory what L2 could not keep.
        _, m, n, k = problem.sizes
        missed = max(0, 1 - device.cache / 2 / max(1, (m + n) * problem.a.bytes_of(k))) * (1 - 1 / waves)
        # Tiles go faster on a card that is not full: it runs at a higher clock, with more of L2 for each.
        step = cost.latency + load * (cost.step - cost.latency) + missed * cost.uncached
        step += awkward_loads(operation, cost, problem)
        # Neighbouring blocks share one input's loads. It should be the larger, which more often comes from memory.
        step += cost.unshared * load * (m if operation.cluster[0] > 1 else n) / (m + n)
        main, epilogue = steps * step, cost.tile + cost.epilogue * epilogue_passes(problem)
        if cut:
            last = Wave(cut.whole, rectangles - cut.whole, clusters, steps, step, cost.merge)
            return cut.whole // clusters * (main + epilogue) + last.time(cut) + epilogue
        if cost.overlapped:  # two groups take turns, so a pair of tiles needs two main loops, or one and an epilogue
            return main + epilogue + (waves - 1) * max(main, (main + epilogue) / 2)
        return waves * (main + epilogue)


class StreamK(Persistent):
    """K may be cut in the last wave, or in every tile if the call asks. The kernel adds the pieces itself."""

    MOST_PIECES = MAX_SPLIT_K
    COUNTERS = 32  # for each tile that is cut: one for each warp that a block can have

    def arrangements(self, operation: Operation, problem: Problem, device: Device, pieces: int | None) -> list[Problem]:
        rectangles, clusters = shares(operation, problem, device.multiprocessors)
        steps, cost, left = steps_of(operation, problem), device.cost_of(operation), rectangles % clusters
        if pieces:
            return [replace(problem, cut=even_cut(rectangles, clusters, steps, pieces))]
        if not (cost and cost.merge and left) or (1 - left / clusters) * steps * cost.step < 3 * cost.merge:
            return [problem]
        cut = Wave(rectangles - left, left, clusters, steps, cost.step, cost.merge).best_cut()
        return [problem, replace(problem, cut=cut)] if cut else [problem]

    def memory(self, operation: Operation, problem: Problem) -> tuple[int, int]:
        if not problem.cut:
            return 0, 0
        x, y, _ = operation.cluster
        tiles = (shares(operation, problem)[0] - problem.cut.whole) * x * y
        sums = operation.tile[0] * operation.tile[1] * TYPES[operation.precision.accumulator or "f32"].size
        return tiles * self.COUNTERS, tiles * problem.cut.pieces * sums


def cut_argument(operation: Operation, problem: Problem, field: str) -> int | Address:
    rectangles, _ = shares(operation, problem)
    cut = problem.cut or Cut(rectangles)
    if field in ("rectangles", "units"):
        return rectangles + (rectangles - cut.whole) * (cut.pieces - 1) * (field == "units")
    value: int = getattr(cut, field)
    if field in CUT_MEMORY:
        return Address("workspace", value) if problem.cut else 0
    return value * operation.depth if field in ("head", "tail") else value
