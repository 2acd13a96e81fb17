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
from hilt.planner.forms import Workspace
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Problem, round_up
from hilt.planner.recipes import Explanation, Recipe
from hilt.planner.routes import Route, Router, form_of
from hilt.planner.schedules import SCHEDULES
from hilt.planner.screen import Candidates, Screen, traits_of
from hilt.planner.splits import can_redo, split_route
from hilt.planner.steps import INT32_LIMIT, Step, Unfit

MAX_PIECES = 65536  # each is planned and launched on its own


class Planner:
    def __init__(self, registry: Registry, device: Device) -> None:
        self.registry, self.device = registry, device
        self.operations = [operation for operation in registry if registry.architecture(operation, device)]
        self.helpers = [operation for operation in self.operations if operation.kind != "gemm"]
        self.screen = Screen(registry, self.operations, device)
        numbers: dict[object, int] = {}  # which hash faster than the forms that they stand for
        self.forms = {operation: numbers.setdefault(form_of(operation), len(numbers)) for operation in self.operations}

    def choose(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Recipe:
        """The best recipe, or the one for the operation named."""
        search = _Search(self, problem, workspace_limit)
        candidates, refusals = self.screen.candidates(search.traits, name)
        for draft in search.rank(candidates):
            if recipe := search.confirm(draft):
                return recipe
        if name:
            raise ArgumentError(f"{name} cannot do this product: {(refusals | search.reasons)[name]}")
        reasons = "; ".join(sorted(set((search.reasons or refusals).values())))
        raise ArgumentError(f"no operation on {self.device.name} can do this product: {reasons}")

    def explain(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Explanation:
        if 0 in problem.d.shape:
            return Explanation(self.device.name, (), {})
        search = _Search(self, problem, workspace_limit)
        candidates, refusals = self.screen.candidates(search.traits, name)
        recipes = tuple(recipe for draft in search.rank(candidates) if (recipe := search.confirm(draft)))
        return Explanation(self.device.name, recipes, search.reasons | refusals)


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
        self._router = Router(planner.helpers, planner.device)
        self._routes: dict[tuple[int, bool, Panel], list[tuple[int, Route]]] = {}
        self.reasons: dict[str, str] = {}

        # No kernel reads a lazy negation, or a planar or conjugated C or bias, or writes over its own input. These
        # copies are not a choice, so they lie outside the limit.
        problem, temporaries = folded(problem), Workspace()
        self._inputs: list[tuple[Operand, Operand]] = []
        self._outputs: list[tuple[Operand, Operand]] = []
        for name, operand in problem.operands.items():
            unread = name in ("c", "bias") and (operand.imag or operand.conjugate)
            if operand.negate or unread or (name == "d" and problem.aliased):
                copy = temporaries.copy_of(operand)
                if name == "d":
                    self._outputs.append((copy, operand))
                elif math.prod(operand.shape):
                    self._inputs.append((operand, copy))
                problem = replace(problem, **{name: copy})
        self._problem, self._start = problem, temporaries.end
        self.traits = traits_of(problem)

    @functools.cached_property
    def _swapped(self) -> Problem:
        return self._problem.swapped()

    def rank(self, candidates: Candidates) -> list[_Draft]:
        best: dict[Operation, _Draft] = {}
        for operation, swapped in candidates:
            try:
                draft = self._in_panels(operation, swapped)
            except Unfit as reason:
                self.reasons[operation.name] = str(reason)
                continue
            if operation not in best or draft.time < best[operation].time:
                best[operation] = draft
        for operation in best if self.reasons else ():  # it may fit one way round and not the other
            self.reasons.pop(operation.name, None)
        return sorted(best.values(), key=lambda draft: (-draft.operation.priority, draft.time))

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
            self._routes[key] = [(count, self._route(piece, operation, swapped)) for count, piece in kinds]
        schedule, routes, end, time = SCHEDULES[operation.schedule], [], 0, 0.0
        for count, uncut in self._routes[key]:
            route, each = self._router.fastest(uncut, operation, self._start + self._limit)
            routes.append((count, route))
            end, time = max(end, route.end + schedule.workspace(operation, route.problem)), time + count * each
        return _Draft(operation, swapped, panel, routes, end, time)

    def _route(self, piece: Problem, operation: Operation, swapped: bool) -> Route:
        if not operation.split:
            return self._router.route(piece, operation, self._start)
        candidates, _ = self._planner.screen.candidates(self.traits, None)
        redos = [other for other, way in candidates if way == swapped and can_redo(other, operation, piece)]
        return split_route(self._router, piece, operation, redos, self._start, self._device)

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
        binary, has = self._planner.registry.binary(step.operation, self._device), self._device.shared_memory
        if binary.shared_memory > has:
            raise Unfit(f"it needs {binary.shared_memory} bytes of shared memory, and the device has {has}")
        operands = step.problem.operands.values()
        largest = max(max(operand.span, math.prod(operand.shape), *map(abs, operand.strides)) for operand in operands)
        if largest >= INT32_LIMIT // 8:  # below this nothing can overflow
            step.check_widths(binary)

    def _all_steps(self, draft: _Draft, count: int) -> Iterator[Step]:
        yield from self._copies(self._inputs)
        if count == 1:
            yield from _steps_of(draft.routes[0][1], draft.operation)
        else:
            for piece in pieces(self._swapped if draft.swapped else self._problem, draft.panel):
                uncut = self._route(piece, draft.operation, draft.swapped)
                route, _ = self._router.fastest(uncut, draft.operation, self._start + self._limit)
                yield from _steps_of(route, draft.operation)
        yield from self._copies(self._outputs)

    def _copies(self, pairs: list[tuple[Operand, Operand]]) -> Iterator[Step]:
        for pair in pairs:
            source, target = (replace(operand, shape=operand.stored_shape) for operand in pair)
            copy = Problem(source, source, target)
            for piece in pieces(copy, whole(copy)):
                yield self._router.pack(piece.a, piece.d, roomy=False)[1]


def _steps_of(route: Route, operation: Operation) -> tuple[Step, ...]:
    return (*route.before, Step(operation, route.problem, workspace=route.end), *route.after)
