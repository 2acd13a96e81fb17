"""The packs that bring a problem into the form that an operation needs, and its result back."""

import functools
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Needs, Operation
from hilt.manifest.vocabulary import COMPLEX
from hilt.planner.complexes import flattened, lowered, paired
from hilt.planner.forms import Workspace, as_needed
from hilt.planner.problem import Operand, Problem, Unfit, round_up
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import Step

ALIGNED_ROWS = Needs("row", 16, "leading", broadcasts=True, mapped=False)
_PACKED = Needs("row", 1, "none", broadcasts=True, mapped=False)
_DENSE = {"a": _PACKED, "b": _PACKED._replace(order="column"), "d": _PACKED}
_REMEMBERED_PACKS = 1024
_NOTHING = Operand("d", "f32", (1, 0, 0), (0, 0, 0))


class Route(Struct, frozen=True):
    before: tuple[Step, ...]
    problem: Problem  # as the main kernel sees it
    after: tuple[Step, ...]
    end: int  # of the workspace that it uses
    time: float  # of the packs
    traffic: int  # of the main kernel, in bytes

    def time_with(self, operation: Operation, device: Device) -> float:
        return self.time + SCHEDULES[operation.schedule].time(operation, self.problem, device, self.traffic)


class Router:
    def __init__(self, helpers: Sequence[Operation], device: Device) -> None:
        self._packs = [operation for operation in helpers if operation.kind == "pack"]
        self.splits = [operation for operation in helpers if operation.kind == "split"]
        self.reduces = [operation for operation in helpers if operation.kind == "reduce"]
        self.device = device
        self.pack = functools.lru_cache(_REMEMBERED_PACKS)(self._pack)

    def route(self, problem: Problem, operation: Operation, start: int, dense: bool = False) -> Route:
        """`problem` has one batch axis. The workspace before `start` is taken.

        If `dense`, the matrices that it copies in boxes are first packed, with K contiguous.
        """
        if problem.d.is_complex and not operation.is_complex:
            problem = lowered(problem)
        batch, *sizes = problem.sizes
        m, n, k = map(round_up, sizes, operation.granules)
        words, needs, workspace = operation.words, operation.needs, Workspace(start)
        if dense:
            needs = needs | {name: form for name, form in _DENSE.items() if f"{name}.place" in operation.arguments}
        copies: list[tuple[Operand, Operand]] = []

        def place(operand: Operand, shape: tuple[int, ...], needs: Needs, shared: bool = False) -> Operand:
            dtype = COMPLEX[operand.dtype] if operand.imag and operand.is_complex else operand.dtype
            return workspace.matrix(dtype, shape, needs, shared)

        def bring(operand: Operand, shape: tuple[int, ...], needs: Needs) -> Operand:
            taken = as_needed(operand, needs) if operand.shape == shape else None
            if taken is None:
                shared = needs.broadcasts and operand.strides[0] == 0
                taken = place(operand, shape, needs, shared)
                copies.append((operand, replace(taken, shape=(1, *shape[1:])) if shared else taken))
            return taken

        a, b = bring(problem.a, (batch, m, k), needs["a"]), bring(problem.b, (batch, k, n), needs["b"])
        d = as_needed(problem.d, needs["d"]) if problem.d.shape == (batch, m, n) else None
        results = []
        if d is None:
            d = place(problem.d, (batch, m, n), needs["d"])
            results.append((replace(d, shape=problem.d.shape), problem.d))

        # A kernel that is not told whether C or the bias is there may read it regardless, so it gets zeros.
        zeros = Operand("d", operation.precision.outputs[0], (1, 0, 0), (0, 0, 0))
        c, bias = problem.c, problem.bias
        if "c" in words and (c or "c.type" not in words):
            c = bring(c or zeros, (batch, m, n), needs["c"])
            if problem.paired and needs["c"].planes and not c.imag:  # a copy, whose stride must span a pair too
                c = replace(c, strides=(*c.strides[:2], 2))
        elif "beta" in words and "c" not in words:
            if c != problem.d or results:
                copies.append((c or replace(zeros, dtype=d.dtype), d))
            c = d
        as_given = bias and "bias.column_stride" in words and bias.shape[1:] == (m, n)
        if "bias" in words and not as_given and (bias or "bias.type" not in words):
            along_rows, width = bias is not None and bias.strides[1] != 0, 1 + problem.paired
            line = zeros
            if bias:  # a row for each element
                shape = (1, bias.shape[1] if along_rows else bias.shape[2] // width, width)
                strides = (0, bias.strides[1 if along_rows else 2], 1)
                line = Operand(bias.buffer, bias.dtype, shape, strides, bias.alignment, bias.offset)
            line = bring(line, (1, m if along_rows else n // width, width), _PACKED)
            bias = replace(line, shape=(batch, m, n), strides=(0, width, 0) if along_rows else (0, 0, width))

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
            routed.traffic,
        )

    def fastest(self, route: Route, operation: Operation, pieces: int | None, limit: int) -> tuple[Route, float]:
        """In the schedule's best arrangement whose workspace ends by `limit`, if there is one, and its whole time."""
        schedule, options = SCHEDULES[operation.schedule], []
        for problem in schedule.arrangements(operation, route.problem, self.device, pieces):
            option = route if problem is route.problem else replace(route, problem=problem)
            counters, sums = schedule.memory(operation, problem)
            if counters and problem.cut:
                workspace = Workspace(route.end)
                time, step = self.cleared(counters, workspace)
                cut = replace(problem.cut, counters=route.end, partials=workspace.take(sums))
                before = (*route.before, replace(step, independent=bool(route.before)))
                option = Route(
                    before, replace(problem, cut=cut), route.after, workspace.end, route.time + time, route.traffic
                )
            options.append((option, option.time_with(operation, self.device)))
        return min(options, key=lambda pair: (pair[0].end > max(limit, route.end), pair[1]))

    def _pack(self, source: Operand, target: Operand, roomy: bool) -> tuple[float, Step]:
        """The fastest copy, and its time. A `roomy` target may be written up to the start of its next row."""
        turned = (source.transposed(), target.transposed()) if target.is_column_major else (source, target)
        a, d = (flattened(paired(x) if x.is_complex else x) for x in turned)
        found = [option for operation in self._packs if (option := self._try(operation, a, d, roomy))]
        if not found:
            raise Unfit(f"no pack operation can copy {source.buffer} into the form that it needs")
        return min(found, key=lambda pair: (-pair[1].operation.priority, pair[0]))

    def cleared(self, count: int, workspace: Workspace, first: Operand = _NOTHING) -> tuple[float, Step]:
        """Zeros so many new words of the workspace, after those copied from `first`."""
        return self.pack(first, workspace.matrix("f32", (1, 1, count), ALIGNED_ROWS), roomy=True)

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
            step.check_limits(self.device)
        except Unfit:
            return None
        return step.time(self.device), step
