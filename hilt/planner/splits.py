"""The route of an operation that multiplies f32 as a sum of narrower parts.

It is built on the route of a second operation, which takes the operands whole. That one runs last, and redoes only the
rows and columns that the split flagged, so in the usual case it finds nothing to do.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Needs, Operation
from hilt.planner.forms import Workspace, as_needed
from hilt.planner.problem import Flags, Operand, Problem, round_up
from hilt.planner.routes import Route, Router
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import Step, Unfit

_FLAG_BYTES = 4  # a flag is an f32, so that a pack can clear them


def can_redo(operation: Operation, main: Operation) -> bool:
    """Whether it takes flags, and C, D and the bias in the forms that `main` does."""
    outputs = [
        (o.needs.get("c"), o.needs["d"], o.granules, o.batched, "epilogue" in o.arguments) for o in (operation, main)
    ]
    return "flags" in operation.arguments and not operation.split and outputs[0] == outputs[1]


def split_route(
    router: Router, problem: Problem, main: Operation, redos: Sequence[Operation], start: int, device: Device
) -> Route:
    if not redos:
        raise Unfit("no operation can redo the rows and columns that its split cannot hold")

    def whole_time(pair: tuple[Operation, Route]) -> float:
        redo, route = pair
        return route.time + SCHEDULES[redo.schedule].time(redo, route.problem, device, route.traffic)

    redo, route = min(((redo, router.route(problem, redo, start)) for redo in redos), key=whole_time)
    whole, workspace = route.problem, Workspace(route.end)
    lines = [
        operand.stored_shape[0] * count for operand, count in zip((whole.a, whole.b), whole.sizes[1:3], strict=True)
    ]
    cleared = workspace.matrix(
        "f32", (1, 1, 4 + sum(lines)), Needs("row", 16, "leading", broadcasts=True, mapped=False)
    )
    first = cleared.offset + 4 * _FLAG_BYTES
    flags = Flags(cleared.offset, first, first + lines[0] * _FLAG_BYTES)

    clearing = router.pack(Operand("d", "f32", (1, 0, 0), (0, 0, 0)), cleared, roomy=True)
    splitting_a, a = _split(router, whole.a, main, workspace, flags, device)
    splitting_b, b = _split(router, whole.b.transposed(), main, workspace, replace(flags, rows=flags.columns), device)
    added = [clearing, splitting_a, (splitting_b[0], replace(splitting_b[1], independent=True))]
    parts = replace(whole, a=a, b=b.transposed(), flags=flags)
    return Route(
        (*route.before, *(step for _, step in added)),
        parts,
        (Step(redo, replace(whole, flags=flags)), *route.after),
        workspace.end,
        route.time + sum(time for time, _ in added) + (redo.cost.launch if redo.cost else 0),
        sum(operand.stored_bytes for operand in parts.operands.values()),
    )


def _split(
    router: Router, source: Operand, main: Operation, workspace: Workspace, flags: Flags, device: Device
) -> tuple[tuple[float, Step], Operand]:
    """The step and its time, and the parts, each row's laid along K."""
    assert main.split
    batch, rows, k = source.shape
    shape = (batch, rows, main.split.parts * round_up(k, main.tile[2]))
    parts = workspace.matrix(main.split.type, shape, main.needs["a"], shared=source.strides[0] == 0)
    stored = replace(parts, shape=parts.stored_shape)
    for operation in router.splits:
        if operation.split == main.split and operation.tile[1] == main.split.parts * main.tile[2]:
            a, d = as_needed(source, operation.needs["a"]), as_needed(stored, operation.needs["d"])
            if a and d:
                step = Step(operation, Problem(a, a, d, flags=flags))
                time = SCHEDULES[operation.schedule].time(
                    operation, step.problem, device, a.stored_bytes + d.stored_bytes
                )
                return (time, step), parts
    raise Unfit(f"no split operation makes the parts that it needs from {source.buffer}")
