"""Schedules whose blocks copy boxes of their operands, of sizes that the planner sets."""

import math

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Cost, Operation
from hilt.planner.problem import Problem
from hilt.planner.schedules import boxes
from hilt.planner.schedules.base import Schedule, Three, epilogue_passes, steps_of, tiles_of
from hilt.planner.schedules.tiled import Tiled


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

    def least_tile_time(self, operation: Operation, cost: Cost, steps: int) -> float:
        return (cost.tile + steps * cost.step) / boxes.teams_of(operation)

    def busy_time(self, operation: Operation, cost: Cost, problem: Problem, device: Device) -> float:
        assert problem.boxes
        box, steps = problem.boxes, steps_of(operation, problem)
        tiles = box.batches * -(-box.rows // operation.tile[0]) * -(-box.columns // operation.tile[1])
        turns = -(-tiles // boxes.teams_of(operation))
        block = turns * (cost.tile + cost.epilogue * epilogue_passes(problem) + steps * cost.step)
        waves = -(-self.grid(operation, problem, device)[0] // device.multiprocessors)
        return waves * (block + cost.merge + cost.copy * box.size / 1024) + turns * (steps + 1) * cost.latency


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
        block += stages * cost.copy * problem.boxes.size / 1024
        # Two blocks share a multiprocessor, and hide part of each other's waits.
        return waves * block + math.ceil(waves / 2) * (math.ceil(stages) * cost.merge + steps * cost.latency)
