"""The route of an operation that multiplies f32 as a sum of narrower parts.

It is built on the route of a second operation, which takes the operands whole. That one runs last, and redoes only the
rows and columns that the split flagged, so in the usual case it finds nothing to do.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from hilt.library.calls import Address
from hilt.library.device import Device
from hilt.manifest.schema import Needs, Operation
from hilt.manifest.vocabulary import TYPES
from hilt.planner.forms import Workspace, as_needed
from hilt.planner.problem import Flags, Operand, Parts, Problem, round_up
from hilt.planner.routes import Route, Router
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import Step, Unfit

_FLAG_BYTES = 4  # a flag is an f32, so that a pack can clear them
_NOTHING = Operand("d", "f32", (1, 0, 0), (0, 0, 0))
_ALIGNED_ROWS = Needs("row", 16, "leading", broadcasts=True, mapped=False)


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
    sources = (whole.a, whole.b.transposed())
    ready_b = _prepared(sources[1], main)
    ready = [None if ready_b else _prepared(sources[0], main), ready_b]  # a product of two constants is not worth more
    lines = [
        0 if made else source.stored_shape[0] * source.shape[1] for source, made in zip(sources, ready, strict=True)
    ]
    cleared = workspace.matrix("f32", (1, 1, 1 + sum(lines)), _ALIGNED_ROWS)
    any_flag = Address("workspace", cleared.offset)

    known = [made[2] for made in ready if made]  # the first flag starts as the prepared operand's own
    added = [router.pack(known[0] if known else _NOTHING, cleared, roomy=True)]
    split, place = [], cleared.offset + _FLAG_BYTES
    for source, made, count in zip(sources, ready, lines, strict=True):
        if made:
            split.append(made[:2])
            continue
        flags = Address("workspace", place)
        time, step = split_step(router, source, main, workspace, Flags(any_flag, flags, flags), device)
        added.append((time, replace(step, independent=len(added) > 1)))
        split.append((replace(step.problem.d, shape=(source.shape[0], *step.problem.d.shape[1:])), flags))
        place += count * _FLAG_BYTES

    (a, rows), (b, columns) = split
    parts = replace(whole, a=a, b=b.transposed(), flags=Flags(any_flag, rows, columns))
    return Route(
        (*route.before, *(step for _, step in added)),
        parts,
        (Step(redo, replace(whole, flags=parts.flags)), *route.after),
        workspace.end,
        route.time + sum(time for time, _ in added) + (redo.cost.launch if redo.cost else 0),
        sum(operand.stored_bytes for operand in parts.operands.values()),
    )


def split_step(
    router: Router, source: Operand, main: Operation, workspace: Workspace, flags: Flags, device: Device
) -> tuple[float, Step]:
    """Splits each row of `source` for `main`, into a new place in the workspace. Gives the step's time too."""
    assert main.split
    batch, rows, k = source.shape
    shape = (batch if source.strides[0] else 1, rows, main.split.parts * round_up(k, main.tile[2]))
    parts = workspace.matrix(main.split.type, shape, main.needs["a"])
    for operation in router.splits:
        if operation.split == main.split and operation.tile[1] == main.split.parts * main.tile[2]:
            a, d = as_needed(source, operation.needs["a"]), as_needed(parts, operation.needs["d"])
            if a and d:
                step, traffic = Step(operation, Problem(a, a, d, flags=flags)), a.stored_bytes + d.stored_bytes
                return SCHEDULES[operation.schedule].time(operation, step.problem, device, traffic), step
    raise Unfit(f"no split operation makes the parts that it needs from {source.buffer}")


def _prepared(source: Operand, main: Operation) -> tuple[Operand, Address, Operand] | None:
    """For rows of a prepared matrix: their parts, their flags, and the flag of the whole."""
    made, (batch, rows, k) = source.parts, source.shape
    if not (made and (made.split, made.run, made.k) == (main.split, main.tile[2], k)):
        return None
    # It may have been turned since, so that its rows no longer lie along K.
    if source.strides[0] or source.strides[2] != 1 or source.strides[1] != made.pitch:
        return None
    first, size = source.offset // source.element_bytes // made.pitch, TYPES[made.split.type].size
    shape, offset = (batch, rows, made.split.parts * round_up(k, made.run)), made.offset + first * made.stride * size
    parts = Operand(source.buffer, made.split.type, shape, (0, made.stride, 1), 16, offset)
    whole = Operand(source.buffer, "f32", (1, 1, 1), (0, 0, 1), offset=made.flags)
    return parts, Address(source.buffer, made.flags + (1 + first) * _FLAG_BYTES), whole


def preparation(
    matrix: Operand, main: Operation | None, router: Router, device: Device
) -> tuple[list[Step], Operand, int]:
    """Steps that copy `matrix` to the workspace with its rows contiguous and aligned, and split them for `main`.

    Also gives that copy, and the size of the workspace.
    """
    workspace = Workspace()
    copy = workspace.matrix(matrix.dtype, matrix.shape, _ALIGNED_ROWS)
    steps = [router.pack(matrix, copy, roomy=True)[1]]
    if main and main.split:
        cleared = workspace.matrix("f32", (1, 1, 1 + matrix.shape[1]), _ALIGNED_ROWS)
        lines = Address("workspace", cleared.offset + _FLAG_BYTES)
        _, step = split_step(
            router, copy, main, workspace, Flags(Address("workspace", cleared.offset), lines, lines), device
        )
        steps += [router.pack(_NOTHING, cleared, roomy=True)[1], step]
        d = step.problem.d
        made = Parts(main.split, main.tile[2], matrix.shape[2], copy.strides[1], d.offset, d.strides[1], cleared.offset)
        copy = replace(copy, parts=made)
    return steps, copy, workspace.end
