"""The packs that bring a problem into the form that an operation needs, and its result back."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Needs, Operation
from hilt.manifest.vocabulary import COMPLEX, TYPES, TypeName, is_narrow
from hilt.planner.complexes import lowered
from hilt.planner.forms import ALIGNED_ROWS, Workspace, as_needed
from hilt.planner.packs import Packer
from hilt.planner.problem import Operand, Problem, Unfit, round_up
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import Step

_PACKED = Needs("row", 1, "none", broadcasts=True, mapped=False)
_DENSE = {"a": _PACKED, "b": _PACKED._replace(order="column"), "d": _PACKED}
_ROWS_FOR_A_COPY = 65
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


class Router(Packer):
    def __init__(self, helpers: Sequence[Operation], device: Device) -> None:
        super().__init__(helpers, device)
        self._counts = [operation for operation in helpers if operation.kind == "count"]
        self.splits = [operation for operation in helpers if operation.kind == "split"]
        self.reduces = [operation for operation in helpers if operation.kind == "reduce"]

    def route(self, problem: Problem, operation: Operation, start: int, dense: bool = False) -> Route:
        """`problem` has one batch axis. The workspace before `start` is taken.

        If `dense`, the matrices that it copies in boxes are first packed, with K contiguous.
        """
        if problem.d.is_complex and not operation.is_complex:
            problem = lowered(problem)
        batch, *sizes = problem.sizes
        m, n, k = map(round_up, sizes, operation.granules, strict=True)
        words, needs, workspace = operation.words, operation.needs, Workspace(start)
        if dense:
            needs = needs | {name: form for name, form in _DENSE.items() if f"{name}.place" in operation.arguments}
        copies: list[tuple[Operand, Operand]] = []
        widenings: list[tuple[float, Step]] = []

        def place(operand: Operand, shape: tuple[int, ...], needs: Needs, shared: bool = False) -> Operand:
            dtype = COMPLEX[operand.dtype] if operand.imag and operand.is_complex else operand.dtype
            return workspace.matrix(dtype, shape, needs, shared)

        def bring(operand: Operand, shape: tuple[int, ...], needs: Needs, dtype: TypeName | None = None) -> Operand:
            taken = as_needed(operand, needs) if operand.shape == shape and not dtype else None
            if taken is None:
                shared = needs.broadcasts and operand.strides[0] == 0
                taken = place(replace(operand, dtype=dtype) if dtype else operand, shape, needs, shared)
                copies.append((operand, replace(taken, shape=(1, *shape[1:])) if shared else taken))
            return taken

        def bring_input(name: str, shape: tuple[int, ...]) -> Operand:
            operand, types = problem.operands[name], operation.precision.of(name)
            if operand.dtype in types or not is_narrow(operand.dtype):
                return bring(operand, shape, needs[name])
            if not TYPES[types[0]].digits:
                return bring(operand, shape, needs[name], types[0])
            wide = workspace.matrix(types[0], shape, needs[name])
            widenings.append(self._widening(problem, name, wide))
            return wide

        a, b = bring_input("a", (batch, m, k)), bring_input("b", (batch, k, n))
        d = as_needed(problem.d, needs["d"]) if problem.d.shape == (batch, m, n) else None
        results = []
        if d is None:
            d = place(problem.d, (batch, m, n), needs["d"], shared=bool(problem.offsets))
            shape = (1, *problem.d.shape[1:]) if problem.offsets else problem.d.shape
            results.append((replace(d, shape=shape), replace(problem.d, shape=shape)))

        # A kernel that is not told whether C or the bias is there may read it regardless, so it gets zeros.
        zeros = Operand("d", operation.precision.outputs[0], (1, 0, 0), (0, 0, 0))
        c, bias = problem.c, problem.bias
        may_read_c = bool(c) or not operation.skips_c
        if "c" in words and may_read_c and (c or "c.type" not in words):
            c = bring(c or zeros, (batch, m, n), needs["c"])
            if problem.paired and needs["c"].planes and not c.imag:  # a copy, whose stride must span a pair too
                c = replace(c, strides=(*c.strides[:2], 2))
        elif "beta" in words and "c" not in words and may_read_c:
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
        before = [(time, replace(step, independent=i > 0)) for i, (time, step) in enumerate(before + widenings)]
        routed = replace(problem, a=a, b=b, d=d, c=c, bias=bias, extras=() if widenings else problem.extras)
        if problem.xor and "xor" not in words:
            routed, counts = self._counted(routed, workspace)
            before += counts
        return Route(
            tuple(step for _, step in before),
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

    def _widening(self, problem: Problem, name: str, wide: Operand) -> tuple[float, Step]:
        """Makes a 16-bit copy of the quantised weights."""
        if name == "b":
            problem, wide = problem.swapped(), wide.transposed()
        if problem.d.shape[2] < _ROWS_FOR_A_COPY:
            raise Unfit(f"it needs a 16-bit copy of the weights, which is for {_ROWS_FOR_A_COPY} rows or more")
        return self.pack(problem.a, wide, True, problem.extras)

    def _counted(self, problem: Problem, workspace: Workspace) -> tuple[Problem, list[tuple[float, Step]]]:
        """A product by AND, with the ones in each line of A and B, from which its epilogue makes the one by XOR."""
        extras = list(problem.extras)
        steps: list[tuple[float, Step]] = []
        for name, x in (("a.count", problem.a), ("b.count", problem.b.transposed())):
            ones = workspace.matrix("s32", (x.stored_shape[0], x.shape[1], 1), _PACKED)
            able = (Step(o, Problem(a, a, ones)) for o in self._counts if (a := as_needed(x, o.needs["a"])))
            if (step := next(able, None)) is None:
                raise Unfit("no count operation takes A and B in the form that it needs")
            steps.append((step.time(self.device), replace(step, independent=bool(steps))))
            ones = replace(ones, shape=x.shape, strides=(ones.strides[0] * bool(x.strides[0]), 1, 0))
            extras.append((name, ones if name == "a.count" else ones.transposed()))
        return replace(problem, extras=tuple(extras), xor=False), steps

    def cleared(self, count: int, workspace: Workspace, first: Operand = _NOTHING) -> tuple[float, Step]:
        """Zeros so many new words of the workspace, after those copied from `first`."""
        return self.pack(first, workspace.matrix("f32", (1, 1, count), ALIGNED_ROWS), roomy=True)
