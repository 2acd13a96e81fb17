"""Works out the recipes for one problem: first their costs, and then the steps of those that are wanted."""

import functools
import math
from collections.abc import Iterator

from msgspec import Struct

from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.planner.batches import Panel, kinds_of_piece, pieces, whole
from hilt.planner.problem import BEST_ALIGNMENT, Problem, Unfit, round_up
from hilt.planner.recipes import Choice, Recipe
from hilt.planner.routes import Route, Router
from hilt.planner.schedules import SCHEDULES
from hilt.planner.screen import Screen, traits_of
from hilt.planner.slices import bare_product, sliced
from hilt.planner.splits import can_redo, split_route
from hilt.planner.stand_ins import Copy, StandIns, launches_of
from hilt.planner.steps import INT32_LIMIT, Step

MAX_PIECES = 65536  # each is planned and launched on its own


class Draft(Struct):
    """A recipe with its cost, whose steps are not yet written out."""

    operation: Operation
    choice: Choice
    panel: Panel
    routes: list[tuple[int, Route]]  # of each kind of piece, with how many there are
    end: int  # of the workspace
    time: float


class Search:
    def __init__(self, registry: Registry, screen: Screen, router: Router, problem: Problem, limit: int) -> None:
        self._registry, self._screen, self._router, self._limit = registry, screen, router, limit
        self._device = router.device
        self._routes: dict[tuple[object, ...], Route] = {}
        self._stand_ins = stand_ins = StandIns(problem)
        self.folded, self.problem, self._start = stand_ins.folded, stand_ins.problem, stand_ins.size
        self.traits = traits_of(self.problem)

    @functools.cached_property
    def _swapped(self) -> Problem:
        return self.problem.swapped()

    def draft(self, operation: Operation, choice: Choice) -> Draft:
        """With panels as large as the workspace limit allows."""
        if choice.slices > 1 and "k.shift" not in operation.words:
            raise Unfit("it cannot take slices of K")
        if choice.slices > 1 and operation.layout.d == "column":
            raise Unfit("its D is column-major, and partial sums are row-major")
        batch, m, n = whole(self._swapped if choice.swapped else self.problem)
        draft = self._with_panel(operation, choice, (batch if operation.batched and choice.slices == 1 else 1, m, n))
        while draft.end - self._start > self._limit:
            batch, m, n = draft.panel
            # Panels start on these multiples, so that they are whole tiles, and as well aligned as the first.
            half_m, half_n = (
                min(size, round_up(-(-size // 2), math.lcm(BEST_ALIGNMENT, granule)))
                for size, granule in zip((m, n), operation.granules, strict=False)
            )
            panels = [(-(-batch // 2), m, n)] if batch > 1 else [(1, half_m, n), (1, m, half_n)]
            if self.problem.offsets:  # which count all the rows and groups
                panels = [(batch, m, half_n)]
            options = [self._with_panel(operation, choice, panel) for panel in panels if panel != draft.panel]
            if not options or self._limit == 0:
                raise Unfit(f"it needs {draft.end - self._start} bytes of workspace, and the limit is {self._limit}")
            draft = min(options, key=lambda option: option.end)
        if (count := sum(count for count, _ in draft.routes)) > MAX_PIECES:
            raise Unfit(f"it would need {count} launches, and the limit is {MAX_PIECES}")
        return draft

    def _with_panel(self, operation: Operation, choice: Choice, panel: Panel) -> Draft:
        schedule, routes, end, time = SCHEDULES[operation.schedule], [], 0, 0.0
        for count, piece in kinds_of_piece(self._swapped if choice.swapped else self.problem, panel):
            route, each = self._arranged(piece, operation, choice)
            routes.append((count, route))
            end, time = max(end, route.end + schedule.workspace(operation, route.problem)), time + count * each
        return Draft(operation, choice, panel, routes, end, time)

    def _arranged(
        self, piece: Problem, operation: Operation, choice: Choice, dense: bool = False
    ) -> tuple[Route, float]:
        key = (piece, self._screen.form_of(operation), choice.slices > 1, dense)
        if (route := self._routes.get(key)) is None:
            product = bare_product(piece) if choice.slices > 1 else piece
            route = self._routes[key] = self._route(product, operation, choice.swapped, dense)
        if choice.slices > 1:
            route = sliced(self._router, route, piece, choice.slices, self._device)
        try:
            return self._router.fastest(route, operation, choice.pieces, self._start + self._limit)
        except Unfit:
            if dense or not operation.staging:
                raise
            return self._arranged(piece, operation, choice, dense=True)  # a box cannot hold them as they lie

    def _route(self, piece: Problem, operation: Operation, swapped: bool, dense: bool) -> Route:
        if not operation.split:
            return self._router.route(piece, operation, self._start, dense)
        candidates, _ = self._screen.candidates(self.traits, None)
        redos = [other for other, way in candidates if way == swapped and can_redo(other, operation, piece)]
        return split_route(self._router, piece, operation, redos, self._start, self._device)

    def confirm(self, draft: Draft) -> Recipe:
        """Makes the checks that are slow, or that open a binary."""
        samples = [_steps_of(route, draft.operation) for _, route in draft.routes]
        for steps in samples:
            for step in steps:
                step.check_limits(self._device)
                self._check_binary(step)
        count = sum(count for count, _ in draft.routes)
        return Recipe(
            operation=draft.operation,
            choice=draft.choice,
            microseconds=draft.time,
            workspace=draft.end - self._start,
            temporary=self._start,
            pieces=count,
            piece=samples[0],
            steps=functools.partial(self._all_steps, draft, count),
        )

    def _check_binary(self, step: Step) -> None:
        # A user's activation changes nothing that is checked here, and need not be compiled just to be ranked.
        binary, has = self._registry.binary(step.operation.unfused, self._device), self._device.shared_memory
        if binary.shared_memory > has:
            raise Unfit(f"it needs {binary.shared_memory} bytes of shared memory, and the device has {has}")
        if step.problem.largest >= INT32_LIMIT // 8:  # below this nothing can overflow
            step.check_widths(binary)

    def _all_steps(self, draft: Draft, count: int) -> Iterator[Step]:
        yield from self._copies(self._stand_ins.inputs)
        if count == 1:
            yield from _steps_of(draft.routes[0][1], draft.operation)
        else:
            for piece in pieces(self._swapped if draft.choice.swapped else self.problem, draft.panel):
                yield from _steps_of(self._arranged(piece, draft.operation, draft.choice)[0], draft.operation)
        yield from self._copies(self._stand_ins.outputs)

    def _copies(self, copies: list[Copy]) -> Iterator[Step]:
        return (self._router.pack(source, target, roomy=False)[1] for source, target in launches_of(copies))


def _steps_of(route: Route, operation: Operation) -> tuple[Step, ...]:
    return (*route.before, Step(operation, route.problem, workspace=route.end), *route.after)
