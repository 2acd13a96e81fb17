"""Schedules whose blocks copy boxes of their operands, of sizes that the planner sets."""

import math

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation
from hilt.planner.problem import Boxes, Problem
from hilt.planner.schedules import boxes
from hilt.planner.schedules.base import Schedule, Three, epilogue_passes, steps_of, tiles_of
from hilt.planner.schedules.tiled import Tiled


def _requests(box: Boxes) -> float:
    """In hundreds: runs of bytes, twice over if they are not alike in alignment, and kilobytes."""
    return (sum(place.runs * (1 + (place.pitch % 16 > 0)) for place in box.places) + box.size / 1024) / 100


def _copy_time(cost: Cost, box: Boxes) -> float:
    return cost.copy * box.size / 1024 + cost.runs * _requests(box)


def _conflicts(operation: Operation, box: Boxes) -> float:
    """How many of a warp's loads fall in one bank, as a mean over A and B."""
    if operation.opcode == "simt":  # a thread for each turn
        return sum(math.gcd(place.hop, 128) / 4 for place in box.places[:2] if place.hop) / 2
    steps = [max(place.row_step, place.column_step) for place in box.places[:2]]
    return sum(max(math.gcd(step, 128) // 16 - 1, 0) for step in steps if step) / 2


class Batched(Schedule):
    """A block has a box of D with many tiles, and all of their K."""

    def arrangements(self, operation: Operation, problem: Problem, device: Device, pieces: int | None) -> list[Problem]:
        (problem,) = super().arrangements(operation, problem, device, pieces)
        box = boxes.for_products(operation, problem, self.blocks_to_fill(operation, device))
        resident = device.multiprocessors * max(device.shared_memory // operation.staging, 1)
        return [replace(problem, boxes=replace(box, ahead=resident // 2))]

    def grid(self, operation: Operation, problem: Problem, device: Device) -> Three:
        assert problem.boxes
        (batch, m, n), box = problem.d.shape, problem.boxes
        return -(-batch // box.batches) * -(-m // box.rows) * -(-n // box.columns), 1, 1

    def least_busy_time(self, operation: Operation, cost: Cost, share: float, steps: int, chain: int) -> float:
        turns = max(share / boxes.teams_of(operation), 1)
        return turns * (cost.tile + steps * cost.step) + cost.merge + (steps + 1) * cost.latency

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        assert problem.boxes
        box, steps = problem.boxes, steps_of(operation, problem)
        tiles = box.batches * -(-box.rows // operation.tile[0]) * -(-box.columns // operation.tile[1])
        turns, step = -(-tiles // boxes.teams_of(operation)), cost.step + cost.skew * _conflicts(operation, box)
        block = turns * (cost.tile + cost.epilogue * epilogue_passes(problem) + steps * step)
        waves = -(-self.grid(operation, problem, device)[0] // device.multiprocessors)
        # Blocks that share a multiprocessor hide each other's waits.
        waits = turns * (steps + 1) * cost.latency + cost.uncached * _requests(box)
        rounds = -(-waves // (device.shared_memory // operation.staging or 1))
        return waves * (block + cost.merge + _copy_time(cost, box)) + rounds * waits


class Deep(Tiled):
    """A block has one tile, and streams boxes of A and B along K."""

    def arrangements(self, operation: Operation, problem: Problem, device: Device, pieces: int | None) -> list[Problem]:
        (problem,) = super().arrangements(operation, problem, device, pieces)
        k = steps_of(operation, problem) * operation.depth
        return [replace(problem, boxes=boxes.for_tile(operation, problem, k))]

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        assert problem.boxes
        steps, waves = steps_of(operation, problem), -(-tiles_of(operation, problem) // device.multiprocessors)
        stages = steps * operation.depth / problem.boxes.depth
        block = cost.tile + cost.epilogue * epilogue_passes(problem) + steps * cost.step
        block += stages * _copy_time(cost, problem.boxes)
        # Two blocks share a multiprocessor, and hide part of each other's waits.
        return waves * block + math.ceil(waves / 2) * (
            math.ceil(stages) * cost.merge + stages * cost.uncached * _requests(problem.boxes) + steps * cost.latency
        )
