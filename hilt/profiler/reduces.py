"""Conformance of reduce operations, which no call can name."""

import itertools
from typing import Any

import numpy as np

from hilt.handles.handle import Handle
from hilt.library.reference import numpy_type, round_to
from hilt.manifest.schema import Operation
from hilt.planner.problem import Problem
from hilt.planner.steps import Step
from hilt.profiler.bounds import Expectation
from hilt.profiler.guarded import Guarded
from hilt.profiler.packs import operand_of, run_step


def reduce_failures(handle: Handle, operation: Operation) -> list[str]:
    (m, n, lanes), found = operation.tile, []
    shapes = ((2, 1, 1), (lanes + 1, m, n), (9 * lanes + 3, 2 * m + 1, n + 3))
    for dtype, shape, placement in itertools.product(
        operation.precision.outputs, shapes, ("row odd", "column scattered")
    ):
        random = np.random.default_rng(shape)
        sums, before = random.integers(-3, 4, shape), random.integers(0, 4, (1, *shape[1:]))
        source = Guarded(handle, sums.astype(numpy_type(operation.precision.of("a")[0])), "row aligned")
        target = Guarded(handle, before.astype(numpy_type(dtype)), placement)
        a, d = operand_of("a", source), operand_of("d", target)
        slots = {
            "a": source.array.ptr,
            "d": target.array.ptr,
            "alpha": 0.5,
            "gain": 1,
            "beta": 2,
            "clamp_low": -9,
            "clamp_high": 9,
        }
        own = operation.activations[0] if operation.needs_activation and dtype != "s32" else None
        run_step(handle, Step(operation, Problem(a, a, d, c=d, activation=own)), slots)
        result, strays = target.read()
        exact = 0.5 * sums.sum(axis=0) + 2 * before
        finished = np.clip(exact, -9, 9) if "alpha" in operation.words else sums.sum(axis=0, keepdims=True)
        is_right = np.array_equal(result, round_to(finished, dtype))
        if own:
            terms: dict[str, Any] = {"activation": handle.registry.activation(own), "clamp": (-9, 9)}
            expected = Expectation(exact[..., None], np.ones(1), ("f32", dtype), exact_sums=True, **terms)
            is_right = expected.worst(result) <= 1
        if strays or not is_right:
            fault = f"{strays} bytes outside D were written" if strays else "the sum differs"
            found.append(f"{shape} into {dtype} {placement}: {fault}")
    return found
