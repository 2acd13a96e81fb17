"""Turns a problem into one recipe for each operation that can serve it, best first."""

import functools
import math
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.library.device import Device
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.planner.batches import Panel, folded, kinds_of_piece, pieces, whole
from hilt.planner.features import missing_feature
from hilt.planner.forms import Workspace
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Problem, round_up
from hilt.planner.recipes import Explanation, Recipe
from hilt.planner.routes import Route, Router, form_of
from hilt.planner.schedules import SCHEDULES
from hilt.planner.steps import INT32_LIMIT, Step, Unfit

MAX_PIECES = 65536  # each is planned and launched on its own


class Planner:
    def __init__(self, registry: Registry, device: Device) -> None:
        self.registry, self.device = registry, device
        self.operations = [operation for operation in registry if registry.architecture(operation, device)]
        self.packs = [operation for operation in self.operations if operation.kind == "pack"]
        # Numbered, since a number hashes faster than a form.
        numbers: dict[object, int] = {}
        gemms = [operation for operation in self.operations if operation.kind == "gemm"]
        self.forms = {operation: numbers.setdefault(form_of(operation), len(numbers)) for operation in gemms}
        # Operations that differ only in the layouts of A and B, each with the layouts of all.
        families: dict[object, set[tuple[str, str | None]]] = {}
        self.siblings = {operation: families.setdefault(_family(operation), set()) for operation in gemms}
        for operation, layouts in self.siblings.items():
            layouts.add((operation.layout.a, operation.layout.b))

    def choose(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Recipe:
        """The best recipe, or the one for the operation named."""
        search = _Search(self, problem, workspace_limit)
        candidates = [self.registry[name]] if name else [o for o in self.forms if o.precision.a == problem.a.dtype]
        for draft in search.rank(candidates, named=bool(name)):
            if recipe := search.confirm(draft):
                return recipe
        if name:
            raise ArgumentError(f"{name} cannot do this product: {search.reasons[name]}")
        reasons = "; ".join(sorted(set(search.reasons.values())))
        raise ArgumentError(f"no operation on {self.device.name} can do this product: {reasons or 'none runs there'}")

    def explain(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Explanation:
        if 0 in problem.d.shape:
            return Explanation(self.device.name, (), {})
        search = _Search(self, problem, workspace_limit)
        gemms = [operation for operation in self.registry if operation.kind == "gemm"]
        drafts = search.rank([self.registry[name]] if name else gemms, named=bool(name))
        recipes = tuple(recipe for draft in drafts if (recipe := search.confirm(draft)))
        others = {operation.name: f"the call names {name}" for operation in gemms if name not in (None, operation.name)}
        return Explanation(self.device.name, recipes, search.reasons | others)


def _family(operation: Operation) -> object:
    kernel = operation.kernel
    source = (kernel.python or kernel.cubin, kernel.entry, operation.tile, operation.launch, operation.arguments)
    standing = (operation.priority, operation.accuracy, operation.deterministic, operation.activations)
    return (*source, *standing, operation.precision, operation.layout.d, *operation.limits.items())


class _Draft(Struct):
    """A recipe with its cost, whose steps are not yet written out."""

    operation: Operation
    swapped: bool
    panel: Panel
    routes: list[tuple[int, Route]]  # of each kind of piece, with how many there are
    end: int  # of the workspace
    time: float


class _Search:
    def __init__(self, planner: Planner, problem: Problem, workspace_limit: int) -> None:
        self._planner, self._device, self._limit = planner, planner.device, workspace_limit
        self._router = Router(planner.packs, planner.device)
        self._routes: dict[tuple[int, bool, Panel], list[tuple[int, Route]]] = {}
        self.reasons: dict[str, str] = {}

        # No kernel reads a lazy negation, or writes over its own input. These copies are not a choice, so they lie
        # outside the limit.
        problem, temporaries = folded(problem), Workspace()
        self._inputs: list[tuple[Operand, Operand]] = []
        self._outputs: list[tuple[Operand, Operand]] = []
        for name, operand in problem.operands.items():
            if operand.negate or (name == "d" and problem.aliased):
                copy = temporaries.copy_of(operand)
                if name == "d":
                    self._outputs.append((copy, operand))
                elif math.prod(operand.shape):
                    self._inputs.append((operand, copy))
                problem = replace(problem, **{name: copy})
        self._problem, self._start = problem, temporaries.end
        a, b = problem.a, problem.b
        self._layouts = {  # of A and B, by whether they are swapped
            swapped: tuple("column" if operand.is_column_major else "row" for operand in pair)
            for swapped, pair in ((False, (a, b)), (True, (b.transposed(), a.transposed())))
        }

    @functools.cached_property
    def _swapped(self) -> Problem:
        return self._problem.swapped()

    def rank(self, operations: list[Operation], named: bool) -> list[_Draft]:
        drafts = []
        for operation in operations:
            try:
                drafts.append(self._draft(operation, named))
            except Unfit as reason:
                self.reasons[operation.name] = str(reason)
        return sorted(drafts, key=lambda draft: (-draft.operation.priority, draft.time))

    def _draft(self, operation: Operation, named: bool) -> _Draft:
        layout = operation.layout
        if operation.kind != "gemm":
            raise Unfit(f"it is a {operation.kind} operation")
        if operation not in self._planner.forms:
            built = ", ".join(self._planner.registry.builder.architectures(operation))
            raise Unfit(f"it is built for {built}, and the device is sm_{self._device.capability}")
        if not (operation.deterministic or named):
            raise Unfit("it is not deterministic, so it runs only when named")
        if reason := missing_feature(operation, self._problem):
            raise Unfit(reason)
        drafts, refusal = [], None
        for swapped in self._orientations(operation):
            layouts = self._layouts[swapped]
            if not named and layouts in self._planner.siblings[operation] and layouts != (layout.a, layout.b):
                refusal = Unfit("the same kernel exists for the layouts that A and B have")
                continue
            try:
                drafts.append(self._in_panels(operation, swapped))
            except Unfit as error:
                refusal = error
        if refusal and not drafts:
            raise refusal
        return min(drafts, key=lambda draft: draft.time)

    def _orientations(self, operation: Operation) -> tuple[bool, ...]:
        """Whether to swap the operands, which turns D's layout into the other."""
        problem = self._problem
        if problem.bias and "bias.row_stride" not in operation.words:
            return (False,)
        if 1 in problem.d.shape[-2:]:  # a vector has both layouts
            return (False, True)
        return (problem.d.is_column_major != (operation.layout.d == "column"),)

    def _in_panels(self, operation: Operation, swapped: bool) -> _Draft:
        """With panels as large as the workspace limit allows."""
        batch, m, n = whole(self._swapped if swapped else self._problem)
        draft = self._with_panel(operation, swapped, (batch if operation.batched else 1, m, n))
        while draft.end - self._start > self._limit:
            batch, m, n = draft.panel
            # Panels start on these multiples, so that they are whole tiles, and as well aligned as the first.
            half_m, half_n = (
                min(size, round_up(-(-size // 2), math.lcm(BEST_ALIGNMENT, granule)))
                for size, granule in zip((m, n), operation.granules, strict=False)
            )
            panels = [(-(-batch // 2), m, n)] if batch > 1 else [(1, half_m, n), (1, m, half_n)]
            options = [self._with_panel(operation, swapped, panel) for panel in panels if panel != draft.panel]
            if not options or self._limit == 0:
                raise Unfit(f"it needs {draft.end - self._start} bytes of workspace, and the limit is {self._limit}")
            draft = min(options, key=lambda option: option.end)
        if (count := sum(count for count, _ in draft.routes)) > MAX_PIECES:
            raise Unfit(f"it would need {count} launches, and the limit is {MAX_PIECES}")
        return draft

    def _with_panel(self, operation: Operation, swapped: bool, panel: Panel) -> _Draft:
        key = (self._planner.forms[operation], swapped, panel)
        if key not in self._routes:
            kinds = kinds_of_piece(self._swapped if swapped else self._problem, panel)
            self._routes[key] = [(count, self._router.route(piece, operation, self._start)) for count, piece in kinds]
        schedule, end, time = SCHEDULES[operation.schedule], 0, 0.0
        for count, route in self._routes[key]:
            end = max(end, route.end + schedule.workspace(operation, route.problem))
            time += count * (route.time + schedule.time(operation, route.problem, self._device, route.traffic))
        return _Draft(operation, swapped, panel, self._routes[key], end, time)

    def confirm(self, draft: _Draft) -> Recipe | None:
        """Makes the checks that are slow, or that open a binary."""
        sample = [step for _, route in draft.routes for step in _steps_of(route, draft.operation)]
        try:
            for step in sample:
                step.check_limits(self._device)
                self._check_binary(step)
        except Unfit as reason:
            self.reasons[draft.operation.name] = str(reason)
            return None
        count = sum(count for count, _ in draft.routes)
        return Recipe(
            operation=draft.operation,
            microseconds=draft.time,
            workspace=draft.end - self._start,
            temporary=self._start,
            swapped=draft.swapped,
            pieces=count,
            piece=_steps_of(draft.routes[0][1], draft.operation),
            steps=functools.partial(self._all_steps, draft, count),
        )

    def _check_binary(self, step: Step) -> None:
        operation = step.operation
        if operation.launch.shared_memory > self._device.shared_memory:
            has = self._device.shared_memory
            raise Unfit(f"it needs {operation.launch.shared_memory} bytes of shared memory, and the device has {has}")
        operands = step.problem.operands.values()
        largest = max(max(operand.span, math.prod(operand.shape), *map(abs, operand.strides)) for operand in operands)
        if largest >= INT32_LIMIT // 8:  # below this nothing can overflow, so the binary need not exist yet
            step.check_widths(self._planner.registry.binary(operation, self._device))

    def _all_steps(self, draft: _Draft, count: int) -> Iterator[Step]:
        yield from self._copies(self._inputs)
        if count == 1:
            yield from _steps_of(draft.routes[0][1], draft.operation)
        else:
            for piece in pieces(self._swapped if draft.swapped else self._problem, draft.panel):
                yield from _steps_of(self._router.route(piece, draft.operation, self._start), draft.operation)
        yield from self._copies(self._outputs)

    def _copies(self, pairs: list[tuple[Operand, Operand]]) -> Iterator[Step]:
        for pair in pairs:
            source, target = (replace(operand, shape=operand.stored_shape) for operand in pair)
            copy = Problem(source, source, target)
            for piece in pieces(copy, whole(copy)):
                yield self._router.pack(piece.a, piece.d, roomy=False)[1]


def _steps_of(route: Route, operation: Operation) -> tuple[Step, ...]:
    return (*route.before, Step(operation, route.problem, workspace=route.end), *route.after)
