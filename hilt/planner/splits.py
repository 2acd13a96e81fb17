"""The route of an operation that multiplies f32 as a sum of narrower parts.

It is built on the route of a second operation, which takes the operands whole. That one runs last, and redoes only the
rows and columns that the split flagged, so in the usual case it finds nothing to do.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from hilt.library.calls import Address
from hilt.library.device import Device
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES
from hilt.planner.complexes import flattened, lowered, paired
from hilt.planner.forms import ALIGNED_ROWS, Workspace, as_needed
from hilt.planner.problem import Flags, Operand, Parts, Problem, Unfit, round_up
from hilt.planner.routes import Route, Router
from hilt.planner.steps import Step

_GATED_BYTES = 2**20  # below this a copy takes no longer than its launch
_FLAG_BYTES = 4  # a flag is an f32, so that a pack can clear them


def can_redo(operation: Operation, main: Operation, problem: Problem) -> bool:
    """Whether it takes flags, A and B in their own types, and C, D and the bias in the forms that `main` does."""
    if "flags" not in operation.arguments or operation.split or operation.is_complex != problem.a.is_complex:
        return False
    if "k.shift" in main.words and "k.shift" not in operation.words:
        return False
    outputs = [
        (o.needs.get("c"), o.needs["d"], o.granules[0], o.granules[1] << o.is_complex, o.granules[2], o.batched)
        for o in (operation, main)
    ]
    return outputs[0] == outputs[1] and ("epilogue" in operation.arguments) == ("epilogue" in main.arguments)


def split_route(
    router: Router, problem: Problem, main: Operation, redos: Sequence[Operation], start: int, device: Device
) -> Route:
    redo, route = _best_redo(router, problem, main, redos, start, device)
    whole, workspace = route.problem, Workspace(route.end)
    real = lowered(whole) if redo.is_complex else whole
    # A split reads any form, so a copy that only brings an input into the redo's can wait for a flag.
    skipped = {name: step for name in "ab" for step in route.before if _only_reforms(step, problem, whole, name)}
    real = replace(real, **{name: getattr(problem, name) for name in skipped})
    sources = (real.a, real.b.transposed())
    ready_b = _prepared(sources[1], main)
    ready = [None if ready_b else _prepared(sources[0], main), ready_b]  # a product of two constants is not worth more
    lines = [
        0 if made else source.stored_shape[0] * source.shape[1] for source, made in zip(sources, ready, strict=True)
    ]
    any_flag = Address("workspace", workspace.end)
    # The first flag starts as the prepared operand's own.
    _, clearing = router.cleared(1 + sum(lines), workspace, *(made[2] for made in ready if made))

    split, steps, place = [], [], any_flag.offset + _FLAG_BYTES
    for source, made, count in zip(sources, ready, lines, strict=True):
        if made:
            split.append(made[:2])
            continue
        flags = Address("workspace", place)
        step = split_step(router, source, main, workspace, Flags(any_flag, flags, flags))
        steps.append(step)
        split.append((replace(step.problem.d, shape=(source.shape[0], *step.problem.d.shape[1:])), flags))
        place += count * _FLAG_BYTES

    (a, rows), (b, columns) = split
    c = real.c and flattened(real.c)
    parts = replace(real, a=a, b=b.transposed(), c=c, d=flattened(real.d), flags=Flags(any_flag, rows, columns))
    packs = [step for step in route.before if step not in skipped.values()]
    gated = [replace(step, problem=replace(step.problem, flags=parts.flags)) for step in skipped.values()]
    before = (*_side_by_side(packs), clearing, *_launches(steps), *_side_by_side(gated))
    after = (Step(redo, replace(whole, flags=parts.flags)), *route.after)
    time = sum(step.time(device) for step in (*before, *after))
    return Route(before, parts, after, workspace.end, time, parts.traffic)


def _only_reforms(step: Step, problem: Problem, routed: Problem, name: str) -> bool:
    given, copy = problem.operands[name], routed.operands[name]
    is_its_pack = "gate" in step.operation.words and (copy.buffer, copy.offset) == ("workspace", step.problem.d.offset)
    is_plain = (
        not problem.d.is_complex and given.shape == copy.shape and bool(given.strides[0]) == bool(copy.strides[0])
    )
    return (
        is_its_pack and is_plain and given is not copy and 1 in given.strides[1:] and given.stored_bytes > _GATED_BYTES
    )


def _side_by_side(steps: Sequence[Step]) -> list[Step]:
    return [replace(step, independent=index > 0) for index, step in enumerate(steps)]


def _best_redo(
    router: Router, problem: Problem, main: Operation, redos: Sequence[Operation], start: int, device: Device
) -> tuple[Operation, Route]:
    if not redos:
        raise Unfit("no operation can redo the rows and columns that its split cannot hold")

    def time(pair: tuple[Operation, Route]) -> float:
        redo, route = pair
        if main.split and main.split.scaled:  # even normal data has a stray row that it flags, so time one row
            d = route.problem.d
            route = replace(route, problem=replace(route.problem, d=replace(d, shape=(1, 1, d.shape[2]))), traffic=0)
        return route.time_with(redo, device)

    return min(((redo, router.route(problem, redo, start)) for redo in redos), key=time)


def split_step(router: Router, source: Operand, main: Operation, workspace: Workspace, flags: Flags) -> Step:
    """Splits each row of `source` for `main`, into a new place in the workspace."""
    assert main.split
    batch, rows, k = source.shape
    shape = (batch if source.strides[0] else 1, rows, main.split.parts * round_up(k, main.tile[2]))
    parts = workspace.matrix(main.split.type, shape, main.needs["a"])
    for operation in router.splits:
        if operation.split == main.split and operation.tile[1] == main.depth:
            a, d = as_needed(source, operation.needs["a"]), as_needed(parts, operation.needs["d"])
            if a and d:
                return Step(operation, Problem(a, a, d, flags=flags))
    raise Unfit(f"no split operation makes the parts that it needs from {source.buffer}")


def _launches(splits: list[Step]) -> list[Step]:
    """A's and B's run side by side. Measuring goes in the other order, to end where splitting starts."""
    measures = [replace(s, measuring=True) for s in splits[::-1] if s.operation.split and s.operation.split.scaled]
    return _side_by_side(measures) + _side_by_side(splits)


def _prepared(source: Operand, main: Operation) -> tuple[Operand, Address, Operand] | None:
    """For rows of a prepared matrix: their parts, their flags, and the flag of the whole."""
    made, (batch, rows, k) = source.parts, source.shape
    wanted = (main.split, main.tile[2], k, (source.pairs, source.conjugate))
    if not (made and (made.split, made.run, made.k, made.view) == wanted):
        return None
    # It may have been turned since, so that its rows no longer lie along K.
    if source.strides != (0, made.pitch, 1 + source.pairs[1]):
        return None
    first, size = source.offset // source.element_bytes // made.pitch << source.pairs[0], TYPES[made.split.type].size
    shape, offset = (batch, rows, made.split.parts * round_up(k, made.run)), made.offset + first * made.stride * size
    parts = Operand(source.buffer, made.split.type, shape, (0, made.stride, 1), 16, offset)
    whole = Operand(source.buffer, "f32", (1, 1, 1), (0, 0, 1), offset=made.flags)
    return parts, Address(source.buffer, made.flags + (1 + first) * _FLAG_BYTES), whole


def preparation(matrix: Operand, is_b: bool, main: Operation | None, router: Router) -> tuple[list[Step], Operand, int]:
    """Steps that copy `matrix` to the workspace with K contiguous and aligned, and split it for `main`.

    Also gives that copy, and the size of the workspace.
    """
    workspace = Workspace()
    copy = workspace.matrix(matrix.dtype, matrix.shape, ALIGNED_ROWS._replace(order="column" if is_b else "row"))
    steps = [router.pack(matrix, copy, roomy=True)[1]]
    if main and main.split:
        source = paired(copy, rows=is_b) if copy.is_complex else copy
        source = source.transposed() if is_b else source
        any_flag, lines = (Address("workspace", workspace.end + index * _FLAG_BYTES) for index in (0, 1))
        _, clearing = router.cleared(1 + source.shape[1], workspace)
        step = split_step(router, source, main, workspace, Flags(any_flag, lines, lines))
        steps += [clearing, *_launches([step])]
        d, view = step.problem.d, (source.pairs, source.conjugate)
        places = (source.strides[1], d.offset, d.strides[1], any_flag.offset)
        copy = replace(copy, parts=Parts(main.split, main.tile[2], source.shape[2], view, *places))
    return steps, copy, workspace.end
