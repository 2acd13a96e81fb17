"""Conformance of pack and cast operations, which no call can name."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.handles.complexes import planes_of, with_planes
from hilt.handles.copying import matrix_of
from hilt.handles.handle import Handle
from hilt.handles.promotion import can_cast
from hilt.library import driver
from hilt.library.launch import run_once
from hilt.library.reference import numpy_type, round_to, widened
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import FLOATS, HALVES, TYPES, TypeName, integer_range
from hilt.planner.problem import Operand, round_up
from hilt.planner.routes import Router
from hilt.planner.steps import Step
from hilt.profiler.guarded import Guarded, guarded_as, read_back


def pack_failures(handle: Handle, operation: Operation) -> list[str]:
    context = driver.context(int(handle.device))
    router, found = Router([operation], context.device), []
    m, n = operation.tile
    placements = {"row": "row odd", "column": "column odd", "any": "column scattered"}
    source_placement = (
        f"{operation.layout.a} aligned" if operation.needs["a"].alignment > 1 else placements[operation.layout.a]
    )
    target_placement = "row scattered" if operation.layout.d == "any" else "row aligned"
    sizes = ((2, 2, 0), (m, n, 0), (2 * m + 1, n + 3, 0), (m - 1, 2 * n - 1, 5))
    for (source_type, dtype), (rows, columns, margin) in itertools.product(_pairs(operation), sizes):
        rows = round_up(rows, operation.granules[0])
        columns -= dtype == "b1" and columns % 8 == 0  # or a pack of bytes would be asked for
        random, shape = np.random.default_rng(rows), (3, rows, columns)
        if TYPES[source_type].digits:
            values = round_to(4 * random.standard_normal(shape), source_type)
        else:
            low, high = (0, 1) if source_type == "bool" else integer_range(source_type)
            values = random.integers(low, high, shape, numpy_type(source_type), endpoint=True)
        height, width = map(round_up, (rows + margin, columns + margin), operation.granules[:2], strict=True)
        source = guarded_as(handle, values, source_type, source_placement)
        for negate in (False, True)[: 1 + ("negate" in operation.words and dtype in FLOATS)]:
            expected = np.zeros((3, height, width), numpy_type(dtype))
            a, slots, scales = operand_of("a", source, negate), {"a": address_of(source)}, None
            if "zero" in operation.words:
                powers = Guarded(
                    handle, np.float32(2) ** random.integers(-2, 3, (3, rows, -(-columns // 32)), np.int8), "row"
                )
                scales = (("a.scale", replace(operand_of("scale_b", powers), shape=shape, grain=(0, 5))),)
                slots |= {"scale_b": address_of(powers), "zero": 3}
                expected[:, :rows, :columns] = (widened(values) - 3) * powers.read()[0].repeat(32, axis=2)[
                    ..., :columns
                ]
            else:
                expected[:, :rows, :columns] = (
                    (-values if negate else values) if dtype == source_type else round_to(widened(values), dtype)
                )
            target = guarded_as(handle, np.ones_like(expected), dtype, target_placement)
            _, step = router.pack(a, operand_of("d", target), False, scales)
            run_step(handle, step, slots | {"d": address_of(target)})
            result, strays = read_back(target)
            if strays or not np.array_equal(result, expected):
                fault = f"{strays} bytes outside D were written" if strays else "the copy differs"
                found.append(f"{rows}x{columns} {source_type} into {height}x{width} {dtype}, negate={negate}: {fault}")
    return found


@np.errstate(all="ignore")
def cast_failures(handle: Handle, operation: Operation) -> list[str]:
    """On random bits, to each type of the same kind or a wider one, and from integers to any."""
    router, found = Router([operation], driver.context(int(handle.device)).device), []
    random, (m, n) = np.random.default_rng(0), operation.tile
    for source_type, dtype in itertools.product(operation.precision.of("a"), operation.precision.outputs):
        if TYPES[source_type].digits and not can_cast(source_type, dtype):
            continue
        shape = (2, m + 1, (n + 3) * TYPES[source_type].size)
        drawn = random.integers(0, 256, shape, np.uint8) * (random.random(shape) < 0.7)
        values = drawn != 0 if source_type == "bool" else drawn.view(numpy_type(source_type))
        expected = widened(values) if TYPES[dtype].digits else values
        expected = expected.astype(np.float32) if dtype in HALVES else expected  # so it may round twice
        source = Guarded(handle, values, "column odd")
        target = Guarded(handle, np.ones(values.shape, numpy_type(dtype)), "row scattered")
        step = router.cast(operand_of("a", source), operand_of("d", target))
        run_step(handle, step, {"a": address_of(source), "d": address_of(target)})
        result, strays = target.read()
        if strays or not np.array_equal(result, expected.astype(result.dtype), equal_nan=dtype != "bool"):
            found.append(f"{source_type} into {dtype}: {'bytes outside D were written' if strays else 'it differs'}")
    return found


def _pairs(operation: Operation) -> list[tuple[TypeName, TypeName]]:
    """The types that it copies from and to."""
    sources, targets = operation.precision.of("a"), operation.precision.outputs
    if sources and sources != targets:
        return list(itertools.product(sources, targets))
    return [(a, d) for d in targets for a in sources or [d] if d != "bool" and (a == d or d in ("s4", "b1"))]


def run_step(handle: Handle, step: Step, slots: Mapping[str, float]) -> None:
    with (context := driver.context(int(handle.device))):
        calls = [(step.call(context.device), handle.registry.binary(step.operation, context.device))]
        run_once(context, calls, slots, driver.LEGACY_STREAM)


def address_of(placed: Any) -> int:
    address: int = planes_of(placed)[0].array.ptr
    return address


def operand_of(buffer: str, placed: Any, negate: bool = False) -> Operand:
    """Of what `guarded_as` gave."""
    return replace(matrix_of(buffer, with_planes(lambda guarded: guarded.array, placed))[1], negate=negate)
