"""Conformance of pack operations, which no call can name."""

import itertools
from collections.abc import Mapping

import numpy as np

from hilt.handles.array import Array
from hilt.handles.handle import Handle
from hilt.handles.request import element_strides
from hilt.library import driver
from hilt.library.launch import run_once
from hilt.library.reference import numpy_type
from hilt.manifest.schema import Operation
from hilt.planner.problem import Operand, alignment_of, round_up
from hilt.planner.routes import Router
from hilt.planner.steps import Step
from hilt.profiler.guarded import Guarded


def pack_failures(handle: Handle, operation: Operation) -> list[str]:
    context = driver.context(int(handle.device))
    router, found = Router([operation], context.device), []
    m, n = operation.tile
    placements = {"row": "row odd", "column": "column odd", "any": "column scattered"}
    source_placement = "row aligned" if operation.needs["a"].alignment > 1 else placements[operation.layout.a]
    target_placement = "row scattered" if operation.layout.d == "any" else "row aligned"
    sizes = ((2, 2, 0), (m, n, 0), (2 * m + 1, n + 3, 0), (m - 1, 2 * n - 1, 5))
    for dtype, (rows, columns, margin), negate in itertools.product(operation.precision.outputs, sizes, (False, True)):
        values = np.random.default_rng(rows).standard_normal((3, rows, columns)).astype(numpy_type(dtype))
        height, width = map(round_up, (rows + margin, columns + margin), operation.granules)
        expected = np.zeros((3, height, width), values.dtype)
        expected[:, :rows, :columns] = -values if negate else values
        source = Guarded(handle, values, source_placement)
        target = Guarded(handle, np.full_like(expected, np.nan), target_placement)
        _, step = router.pack(operand_of("a", source.array, negate), operand_of("d", target.array), roomy=False)
        run_step(handle, step, {"a": source.array.ptr, "d": target.array.ptr})
        result, strays = target.read()
        if strays or not np.array_equal(result, expected):
            fault = f"{strays} bytes outside D were written" if strays else "the copy differs"
            found.append(f"{rows}x{columns} {dtype} into {height}x{width}, negate={negate}: {fault}")
    return found


def run_step(handle: Handle, step: Step, slots: Mapping[str, float]) -> None:
    with (context := driver.context(int(handle.device))):
        calls = [(step.call(context.device), handle.registry.binary(step.operation, context.device))]
        run_once(context, calls, slots, driver.LEGACY_STREAM)


def operand_of(buffer: str, array: Array, negate: bool = False) -> Operand:
    alignment = alignment_of(array.ptr)
    strides = element_strides(buffer, array.description, alignment)
    return Operand(buffer, array.dtype, array.shape, strides, alignment, negate=negate)
