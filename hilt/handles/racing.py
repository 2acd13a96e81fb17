"""Times recipes against each other on operands of its own, so that no caller's array is touched."""

import contextlib
import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from hilt.handles import transfers
from hilt.handles.array import Array, empty_on
from hilt.library import timer
from hilt.library.calls import SLOTS
from hilt.library.driver import LEGACY_STREAM, Context, check, cuda
from hilt.library.launch import Program
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import PACKED, TYPES, TypeName, real_type
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Problem, round_up
from hilt.planner.ranking import Planner
from hilt.planner.recipes import Recipe

CONTENDERS = 12
_DRAWN = 2**20 + 8  # random values, which are then repeated
_ROUND_MICROSECONDS = 800
_MOST_CALLS = 128
_ROUNDS = 3
_REST_SECONDS = 0.001


class Track:
    """Keeps its memory between races. Each call takes the next stretch of it, so that L2 does not hold the operands."""

    def __init__(self, context: Context, planner: Planner) -> None:
        self._context, self._planner = context, planner
        self._pools: dict[tuple[TypeName, bool], Array] = {}

    def race(self, problem: Problem, recipes: Sequence[Recipe], given: Mapping[str, int] = {}) -> list[Recipe]:
        """The recipes with their measured times, fastest first. Buffers in `given` are read where they lie."""
        with self._context, timer.new_stream() as stream, contextlib.ExitStack() as graphs:
            size = max(recipe.workspace + recipe.temporary for recipe in recipes)
            workspace = empty_on(self._context, (size // 4,), "f32", LEGACY_STREAM)
            reach = 1 if problem.clamped else math.inf
            fixed = {
                "alpha": 1,
                "gain": 1,
                "beta": bool(problem.c),
                "clamp_low": -reach,
                "clamp_high": reach,
                "workspace": workspace.ptr,
                **given,
            }
            slots, counts, replays = self._slots(problem, fixed), {}, {}
            quickest = min(recipe.microseconds for recipe in recipes)
            for index, recipe in enumerate(recipes):
                # With no estimate it gets as many calls as any, or the graph's own launch would count against it.
                estimate = recipe.microseconds if math.isfinite(recipe.microseconds) else quickest
                program = Program(self._context, self._planner.calls(recipe.steps()))
                counts[str(index)] = count = min(max(int(_ROUND_MICROSECONDS / estimate), 1), _MOST_CALLS)

                def calls(program: Program = program, count: int = count) -> None:
                    for values in itertools.islice(slots, count):
                        program.bind(values)
                        program.launch(stream)

                replays[str(index)] = graphs.enter_context(timer.captured(calls, stream))
            self._context.synchronize()
            times = timer.race(replays, stream, _ROUNDS, _REST_SECONDS)
        timed = (
            replace(recipe, microseconds=statistics.median(times[name]) / count)
            for recipe, (name, count) in zip(recipes, counts.items(), strict=True)
        )
        return sorted(timed, key=lambda recipe: recipe.microseconds)

    def _slots(self, problem: Problem, fixed: Mapping[str, float]) -> Iterator[list[float]]:
        """The values of `SLOTS` for one call after another."""
        buffers = {"device_alpha": problem.device_alpha, "device_beta": problem.device_beta}
        operands = {name: Operand(name, dtype, (1,), (0,)) for name, dtype in buffers.items() if dtype}
        for operand in problem.operands.values():
            operands |= dict.fromkeys([operand.buffer, *([operand.imag.buffer] if operand.imag else [])], operand)
        sizes = {name: round_up(x.bytes_of(x.span) + BEST_ALIGNMENT, BEST_ALIGNMENT) for name, x in operands.items()}
        keys = {
            name: ("u8" if x.dtype in PACKED else real_type(x.dtype), x.buffer == "d")
            for name, x in operands.items()
            if name not in fixed
        }
        sets = timer.sets_to_rotate(sum(sizes.values()))
        pools = {
            key: self._pool(*key, sets * sum(sizes[x] for x in keys if keys[x] == key)) for key in {*keys.values()}
        }

        def values(turn: int) -> list[float]:
            found, ends = dict(fixed), {key: pool.ptr for key, pool in pools.items()}
            for name, key in keys.items():
                x = operands[name]
                behind = -sum(min(stride, 0) * (size - 1) for size, stride in zip(x.shape, x.strides, strict=True))
                start = ends[key] + turn % sets * sizes[name] + x.bytes_of(behind)
                found[name] = start + (x.alignment - start) % min(2 * x.alignment, BEST_ALIGNMENT)
                ends[key] += sets * sizes[name]
            return [found.get(name, 0) for name in SLOTS]

        return map(values, itertools.count())

    def _pool(self, dtype: TypeName, is_written: bool, size: int) -> Array:
        """Of normal values, since the card's speed depends on the data."""
        element, pool = TYPES[dtype].size, self._pools.get((dtype, is_written))
        if pool is None or math.prod(pool.shape) * element < size:
            self._pools.pop((dtype, is_written), None)
            random = np.random.default_rng(0)
            values = (
                random.standard_normal(_DRAWN, np.float32) if TYPES[dtype].digits else random.integers(0, 256, _DRAWN)
            )
            drawn = values.astype(numpy_type(dtype))
            block = transfers.upload(self._context, drawn, LEGACY_STREAM)
            pool = empty_on(self._context, (round_up(size // element, _DRAWN),), dtype, LEGACY_STREAM)
            for start in range(0, pool.shape[0] * element, drawn.nbytes):
                check(cuda.cuMemcpyDtoDAsync(pool.ptr + start, block.ptr, drawn.nbytes, LEGACY_STREAM), "fill a pool")
            self._pools[dtype, is_written] = pool
        return pool

    def race_contenders(self, problem: Problem, workspace_limit: int, given: Mapping[str, int] = {}) -> list[Recipe]:
        return self.race(problem, self._planner.contenders(problem, workspace_limit, CONTENDERS), given)

    def tune(self, problem: Problem, workspace_limit: int, given: Mapping[str, int] = {}) -> Recipe:
        """Keeps the fastest recipe as the problem's winner."""
        winner = self.race_contenders(problem, workspace_limit, given)[0]
        if self._planner.winners:
            self._planner.winners.keep(problem, workspace_limit, winner)
        return replace(winner, tuned=True)
