"""The packs that bring a problem into the form that an operation needs, and its result back."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Needs, Operation
from hilt.planner.forms import Workspace, as_needed
from hilt.planner.problem import Operand, Problem, round_up
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import Step, Unfit

_VECTOR = Needs("row", 1, "none", broadcasts=True, mapped=False)


class Route(Struct, frozen=True):
    before: tuple[Step, ...]
    problem: Problem  # as the main kernel sees it
    after: tuple[Step, ...]
    end: int  # of the workspace that it uses
    time: float  # of the packs
    traffic: int  # of the main kernel, in bytes


def form_of(operation: Operation) -> tuple[object, ...]:
    """Operations with the same form take the same route."""
    words = operation.words & {"beta", "c.type", "bias", "bias.type", "bias.column_stride"}
    split = operation.split and (operation.split, operation.tile[-1])
    return (*operation.needs.items(), operation.granules, words, operation.precision.outputs[0], split)


class Router:
    """Remembers the packs that it has chosen, so make one for each problem."""

    def __init__(self, helpers: Sequence[Operation], device: Device) -> None:
        self._packs = [operation for operation in helpers if operation.kind == "pack"]
        self.splits = [operation for operation in helpers if operation.kind == "split"]
        self._device = device
        self._chosen: dict[tuple[Operand, Operand, bool], tuple[float, Step]] = {}

    def route(self, problem: Problem, operation: Operation, start: int) -> Route:
        """`problem` has one batch axis. The workspace before `start` is taken."""
        batch, *sizes = problem.sizes
        m, n, k = map(round_up, sizes, operation.granules)
        words, needs, workspace = operation.words, operation.needs, Workspace(start)
        copies: list[tuple[Operand, Operand]] = []

        def bring(operand: Operand, shape: tuple[int, ...], needs: Needs) -> Operand:
            taken = as_needed(operand, needs) if operand.shape == shape else None
            if taken is None:
                shared = needs.broadcasts and operand.strides[0] == 0
                taken = workspace.matrix(operand.dtype, shape, needs, shared)
                copies.append((operand, replace(taken, shape=(1, *shape[1:])) if shared else taken))
            return taken

        a, b = bring(problem.a, (batch, m, k), needs["a"]), bring(problem.b, (batch, k, n), needs["b"])
        d = as_needed(problem.d, needs["d"]) if problem.d.shape == (batch, m, n) else None
        results = []
        if d is None:
            d = workspace.matrix(problem.d.dtype, (batch, m, n), needs["d"])
            results.append((replace(d, shape=problem.d.shape), problem.d))

        # A kernel that is not told whether C or the bias is there may read it regardless, so it gets zeros.
        zeros = Operand("d", operation.precision.outputs[0], (1, 0, 0), (0, 0, 0))
        c, bias = problem.c, problem.bias
        if "c" in words and (c or "c.type" not in words):
            c = bring(c or zeros, (batch, m, n), needs["c"])
        elif "beta" in words and "c" not in words:
            if c != problem.d or results:
                copies.append((c or replace(zeros, dtype=d.dtype), d))
            c = d
        as_given = bias and "bias.column_stride" in words and bias.shape[1:] == (m, n)
        if "bias" in words and not as_given and (bias or "bias.type" not in words):
            along_rows = bias is not None and bias.strides[1] != 0
            line = (bias.transposed() if along_rows else bias) if bias else zeros
            line = replace(line, shape=(1, min(line.shape[1], 1), line.shape[2]))
            line = bring(line, (1, 1, m if along_rows else n), _VECTOR)
            bias = replace(line, shape=(batch, m, n), strides=(0, 1, 0) if along_rows else (0, 0, 1))

        copies = [pair for pair in copies if all(pair[1].shape)]  # with k of 0, A and B have nothing to copy
        before = [self.pack(source, target, roomy=target is not d or bool(results)) for source, target in copies]
        after = [self.pack(source, target, roomy=False) for source, target in results]
        routed = replace(problem, a=a, b=b, d=d, c=c, bias=bias)
        return Route(
            tuple(replace(step, independent=index > 0) for index, (_, step) in enumerate(before)),
            routed,
            tuple(step for _, step in after),
            workspace.end,
            sum(time for time, _ in before + after),
            sum(operand.stored_bytes for operand in routed.operands.values()),
        )

    def pack(self, source: Operand, target: Operand, roomy: bool) -> tuple[float, Step]:
        """The fastest copy, and its time. A `roomy` target may be written up to the start of its next row."""
        if (source, target, roomy) not in self._chosen:
            turned = (source.transposed(), target.transposed()) if target.is_column_major else (source, target)
            found = [option for operation in self._packs if (option := self._try(operation, *turned, roomy))]
            if not found:
                raise Unfit(f"no pack operation can copy {source.buffer} into the form that it needs")
            self._chosen[source, target, roomy] = min(found, key=lambda pair: (-pair[1].operation.priority, pair[0]))
        return self._chosen[source, target, roomy]

    def _try(self, operation: Operation, source: Operand, target: Operand, roomy: bool) -> tuple[float, Step] | None:
        if target.dtype not in operation.precision.outputs:
            return None
        batch, rows, columns = target.shape
        padded = round_up(columns, operation.granules[1])
        has_room = roomy and target.strides[2] == 1 and padded <= target.strides[1]
        if rows % operation.granules[0] or (padded > columns and not has_room):
            return None
        a = as_needed(source, operation.needs["a"])
        d = as_needed(replace(target, shape=(batch, rows, padded)), operation.needs["d"])
        if a is None or d is None:
            return None
        step = Step(operation, Problem(a, a, d))
        try:
            step.check_limits(self._device)
        except Unfit:
            return None
        traffic = a.stored_bytes + d.stored_bytes
        return SCHEDULES[operation.schedule].time(operation, step.problem, self._device, traffic), step
