"""Turns a problem into one recipe for each operation that can serve it, best first."""

import contextlib
import functools
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hilt.cubins.binary import Binary
from hilt.errors import ArgumentError
from hilt.library.calls import Call
from hilt.library.costs import calibration_of, shipped_costs
from hilt.library.device import Device
from hilt.library.registry import Registry
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import ACTIVATIONS, TYPES, output_types
from hilt.planner.batches import with_rounded_rows, with_rows
from hilt.planner.forms import ALIGNED_ROWS, Workspace
from hilt.planner.problem import Operand, Problem, Unfit, along_k
from hilt.planner.recipes import Choice, Explanation, Recipe
from hilt.planner.routes import Router
from hilt.planner.schedules import SCHEDULES
from hilt.planner.schedules.base import overlapped
from hilt.planner.screen import Screen
from hilt.planner.search import Draft, Search
from hilt.planner.steps import Step
from hilt.planner.winners import Winners

_REMEMBERED = 1024
_FEW_BATCHES = 16  # each takes launches of its own when K is sliced
_SHORTEST_SLICED = 2  # microseconds of one tile, below which a reduce cannot pay
_HOPELESS = 2  # times the best estimate, past which a recipe is not worth timing
_INVARIANT_ROWS = (16, 4096)  # a batch-invariant method is chosen for these together

_ONE_OFFSET = Operand("offsets", "s32", (1,), (0,))

Method = tuple[str, int]  # a `summation`, and the slices of K


class Planner:
    def __init__(self, registry: Registry, device: Device, winners: Winners | None = None) -> None:
        self.registry, self.device = registry, replace(device, costs=shipped_costs() | device.costs)
        self.operations = [operation for operation in registry if registry.architecture(operation, device)]
        self.screen = Screen(registry, self.operations, device)
        self.router, self.winners = Router(self.screen.helpers, self.device), winners
        reduces = [self.device.cost_of(operation) for operation in self.operations if operation.kind == "reduce"]
        self.quickest_reduce = min((x.launch + x.tile + x.latency for x in reduces if x), default=0)
        self.usual_choice = functools.lru_cache(_REMEMBERED)(self._usual_choice)
        self.invariant_method = functools.lru_cache(_REMEMBERED)(self._invariant_method)

    def choose(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Recipe:
        """The best recipe, or the one for the operation named."""
        ranking = _Ranking(self, problem, workspace_limit, name)
        if recipe := next(ranking.recipes(), None):
            return recipe
        if name:
            raise ArgumentError(f"{name} cannot do this product: {ranking.rejections[name]}")
        if problem.activation in self.registry.activations and not ranking.reasons:
            raise ArgumentError(
                f"no operation with the activation {problem.activation} can do this product on {self.device.name}:"
                " select more `operations` in its manifest; `hilt list` shows them"
            )
        reasons = "; ".join(sorted(set((ranking.reasons or ranking.rejections).values())))
        raise ArgumentError(f"no operation on {self.device.name} can do this product: {reasons}")

    def explain(self, problem: Problem, workspace_limit: int, name: str | None = None) -> Explanation:
        if 0 in problem.d.shape:
            return Explanation(self.device.name, (), {})
        ranking = _Ranking(self, problem, workspace_limit, name)
        best: dict[str, Recipe] = {}
        for recipe in ranking.recipes():
            best.setdefault(recipe.operation.name, recipe)
        rejections = {other: reason for other, reason in ranking.rejections.items() if other not in best}
        return Explanation(self.device.name, tuple(best.values()), rejections)

    def contenders(self, problem: Problem, workspace_limit: int, most: int) -> list[Recipe]:
        """Different recipes that are worth timing: the best by estimate, and those with K split otherwise."""
        self.choose(problem, workspace_limit)  # for its error, if there are none
        ranking = _Ranking(self, problem, workspace_limit, None)
        found: dict[object, Recipe] = {}
        ranked = list({recipe.choice: recipe for recipe in ranking.recipes(tuned=False)}.values())
        reach = _HOPELESS * min(recipe.microseconds for recipe in ranked)
        likely = [recipe for place, recipe in enumerate(ranked) if place < most and recipe.microseconds <= reach]
        unknown = [recipe for recipe in ranked if math.isinf(recipe.microseconds)]
        for recipe in itertools.chain(likely, unknown, *map(ranking.neighbours, likely[: most // 4])):
            found.setdefault(recipe.piece, recipe)
        return list(found.values())

    def calls(self, steps: Iterable[Step]) -> Iterator[tuple[Call, Binary]]:
        return ((step.call(self.device), self.registry.binary(step.operation, self.device)) for step in steps)

    def as_member(self, problem: Problem, name: str | None) -> Recipe | None:
        """The recipe in which it is one launch of a `listed` operation, if there is one."""
        recipe = next(_Ranking(self, replace(problem, listed=True), 0, name).recipes(tuned=False), None)
        return recipe if recipe and recipe.pieces == 1 and not recipe.temporary else None

    def recipe(self, problem: Problem, workspace_limit: int, choice: Choice) -> Recipe | None:
        return _Ranking(self, problem, workspace_limit, choice.operation).recipe(choice)

    def _usual_choice(self, problem: Problem, workspace_limit: int) -> Choice | None:
        return next((draft.choice for draft in _Ranking(self, problem, workspace_limit, None).drafts()), None)

    def _invariant_method(self, plain: Problem, name: str | None) -> Method | None:
        def times(m: int, split_k: int | None) -> dict[Method, float]:
            problem = replace(with_rows(plain, m), split_k=split_k, split_k_mode="parallel")
            drafts = list(_Ranking(self, problem, 2**31, name).drafts())[::-1]
            return {(x.operation.summation, x.choice.slices): x.time for x in drafts if x.operation.summation}

        few = times(_INVARIANT_ROWS[0], None)
        best_counts = dict(sorted(few, key=few.__getitem__, reverse=True))  # of each summation
        counts = {1, *best_counts.values()}
        many = {method: time for count in counts for method, time in times(_INVARIANT_ROWS[1], count).items()}
        # Slices cost a batch two launches for each matrix, so they must gain much.
        scores = {method: few[method] * many[method] * (4 if method[1] > 1 else 1) for method in few if method in many}
        return min(sorted(scores), key=scores.__getitem__, default=None)


def _plain_form(problem: Problem) -> Problem:
    """All that a batch-invariant method may depend on, which is nothing that the rows can change."""
    (k, n), types = problem.b.shape[-2:], (problem.a.dtype, problem.b.dtype)
    shapes = zip((*types, output_types(*types)[0]), ((1, k), (n, k), (1, n)), strict=True)
    a, b, d = (Workspace().matrix(dtype, (1, *shape), ALIGNED_ROWS) for dtype, shape in shapes)
    plain = Problem(a, b.transposed(), d, accuracy=problem.accuracy, offsets=problem.offsets and _ONE_OFFSET)
    extras = tuple(
        (name, Operand(x.buffer, "f32", plain.operands[name[0]].shape, (0, 0, 0), grain=x.grain))
        for name, x in along_k(problem.extras)
    )
    return replace(plain, extras=extras, activation=None if problem.activation in ACTIVATIONS else problem.activation)


def measured_planner(registry: Registry, device: Device) -> Planner:
    """With what the user's cache holds for the device: its calibration, and the winners of tuning."""
    return Planner(registry, replace(device, costs=calibration_of(device).read()), Winners(registry, device))


class _Ranking:
    def __init__(self, planner: Planner, problem: Problem, workspace_limit: int, name: str | None) -> None:
        self._planner, self._device, self._given, self._name = planner, planner.device, problem, name
        self._search = Search(planner.registry, planner.screen, planner.router, problem, workspace_limit)
        self._candidates, self._refusals = planner.screen.candidates(self._search.traits, name)
        self._limit = workspace_limit
        self.reasons: dict[str, str] = {}
        *batch, m, n = self._search.problem.d.shape
        self._sizes = (math.prod(batch), m, n, problem.a.shape[-1])
        self._traffic = sum(x.stored_bytes for x in (problem.a, problem.b, problem.d))
        self._method = None
        # Integers add up alike in any order.
        self._is_ordered = problem.batch_invariant and TYPES[problem.a.dtype].digits > 0
        if self._is_ordered:
            self._method = planner.invariant_method(_plain_form(problem), name)

    @property
    def rejections(self) -> dict[str, str]:
        return self._refusals | self.reasons

    def recipes(self, tuned: bool = True) -> Iterator[Recipe]:
        winners = self._planner.winners
        choice = winners.choice_for(self._given, self._limit) if tuned and winners and not self._name else None
        if choice and (recipe := self.recipe(choice)):
            yield replace(recipe, tuned=True)
        # Calls that differ only a little in m share one ranking.
        if not self._name and (rounded := with_rounded_rows(self._search.folded)):
            choice = self._planner.usual_choice(rounded, self._limit)
            if choice and (recipe := self.recipe(choice)):
                yield recipe
        for draft in self.drafts():
            try:
                yield self._search.confirm(draft)
            except Unfit as reason:
                self.reasons[draft.operation.name] = str(reason)

    def recipe(self, choice: Choice) -> Recipe | None:
        for operation, swapped in self._candidates:
            if (operation.name, swapped) == (choice.operation, choice.swapped):
                with contextlib.suppress(Unfit):
                    if not self._is_ordered or choice in self._choices(operation, swapped):
                        return self._search.confirm(self._search.draft(operation, choice))
        return None

    def neighbours(self, recipe: Recipe) -> Iterator[Recipe]:
        if self._given.split_k or self._given.split_k_mode:
            return
        choice, pieces = recipe.choice, recipe.main.problem.cut.pieces if recipe.main.problem.cut else 1
        others = [replace(choice, pieces=count) for count in (1, pieces // 2 or 1, 2 * pieces)]
        if choice.slices > 1:
            others = [replace(choice, slices=count) for count in (choice.slices // 2, choice.slices * 3 // 2)]
        yield from (replace(other, is_variant=True) for other in map(self.recipe, others) if other)

    def drafts(self) -> Iterator[Draft]:
        """Best first. Each candidate is worked out further only once a cheap bound on its time is the least left."""
        order = itertools.count()
        queue: list[tuple[int, float, int, Operation, bool | Choice | Draft]] = [
            (-operation.priority, self._bound(operation, swapped), next(order), operation, swapped)
            for operation, swapped in self._candidates
        ]
        heapq.heapify(queue)
        while queue:
            rank, _, _, operation, item = heapq.heappop(queue)
            if isinstance(item, Draft):
                yield item
            elif isinstance(item, bool):
                for choice in self._choices(operation, item):
                    heapq.heappush(queue, (rank, self._bound(operation, item, choice), next(order), operation, choice))
            else:
                try:
                    draft = self._search.draft(operation, item)
                    heapq.heappush(queue, (rank, draft.time, next(order), operation, draft))
                except Unfit as reason:
                    self.reasons[operation.name] = str(reason)

    def _work(self, operation: Operation, swapped: bool) -> tuple[int, int]:
        """The tiles, and the steps in each."""
        (batch, m, n, k), (left, right) = self._sizes, self._search.traits.complex_inputs
        if swapped:
            m, n = n, m
        if (left or right) and not operation.is_complex:
            n, k = 2 * n, k << (left and right)
        tile_m, tile_n, tile_k = operation.tile
        return batch * -(-m // tile_m) * -(-n // tile_n), -(-k // tile_k)

    def _bound(self, operation: Operation, swapped: bool, choice: Choice | None = None) -> float:
        """Below the time of this choice, or of any."""
        cost, schedule = self._device.cost_of(operation), SCHEDULES[operation.schedule]
        if cost is None:
            return math.inf
        tiles, steps = self._work(operation, swapped)
        chain = steps // (choice.slices * (choice.pieces or schedule.MOST_PIECES)) if choice else 0
        busy = schedule.least_busy_time(operation, cost, tiles / self._device.multiprocessors, steps, chain)
        reduce = self._planner.quickest_reduce if choice and choice.slices > 1 else 0
        return overlapped(cost, busy, self._traffic, self._device) + reduce

    def _choices(self, operation: Operation, swapped: bool) -> list[Choice]:
        """The ways of splitting K that the call allows and that may pay."""
        problem, name = self._given, operation.name
        if self._is_ordered:
            if self._method and operation.summation == self._method[0]:
                return [Choice(name, swapped, self._method[1], 1)]
            self.reasons[name] = "it does not add in the order that batch_invariant has for this n and k"
            return []
        count, mode = problem.split_k, problem.split_k_mode
        tiles, steps = self._work(operation, swapped)
        if count == 1 or steps == 0 or problem.offsets or problem.listed:
            return [Choice(name, swapped, 1, 1)]
        if count:
            ways = {"serial": Choice(name, swapped, 1, count), "parallel": Choice(name, swapped, min(count, steps), 1)}
            return [ways[mode]] if mode else list(ways.values())
        choices, cost = [Choice(name, swapped, 1, 1 if mode == "parallel" else None)], self._device.cost_of(operation)
        filling, batch = SCHEDULES[operation.schedule].blocks_to_fill(operation, self._device), self._sizes[0]
        may_slice = mode != "serial" and 2 * tiles <= filling and batch <= _FEW_BATCHES and "k.shift" in operation.words
        if may_slice and cost and steps * (cost.step + cost.latency + cost.copy) > _SHORTEST_SLICED and steps >= 4:
            x, y, _ = operation.cluster
            slices = min(filling // (-(-tiles // (batch * x * y)) * x * y), steps // 2)
            # Where memory is the limit, half as many blocks can be faster.
            counts = {-(-steps // -(-steps // count)) for count in (slices, slices // 2) if count > 1}
            choices += [Choice(name, swapped, count, 1) for count in sorted(counts)]
        return choices
