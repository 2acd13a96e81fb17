"""Fits the coefficients of the cost model to measured recipes."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Cost
from hilt.planner.recipes import Recipe
from hilt.planner.steps import Step

Race = Sequence[Recipe]  # of one problem, with measured times

FIELDS = (
    "launch",
    "tile",
    "step",
    "latency",
    "uncached",
    "epilogue",
    "merge",
    "copy",
    "skew",
    "runs",
    "void",
    "narrow",
    "unshared",
    "bandwidth",
    "sharpness",
)
_RANGES = {"bandwidth": (0.01, 1.0), "sharpness": (1.0, 16.0)}
_UNKNOWN = Cost(launch=2, tile=0.5, step=0.5, latency=0.5)  # where an operation with no cost starts
_FLOOR = 0.004  # coefficients are fitted as logarithms, so none may start at zero
_ITERATIONS = 16
_PRIOR = 0.02  # the pull toward the coefficients that there were, which holds those that the data hardly touch
_SHARED = 0.85  # of an error common to a whole race is forgiven, since it changes no ranking
_OUTLIER = 0.15
_NUDGE = 0.01


def fitted(races: Sequence[Race], device: Device) -> dict[str, Cost]:
    """For each name that the races use, by robust least squares on the logarithm of the time."""
    fit = _Fit(races, device)
    x, damping = fit.start, 0.1
    for _ in range(_ITERATIONS):
        residuals, jacobian = fit.linearised(x)
        weights = 1 / np.maximum(np.abs(residuals) / _OUTLIER, 1)
        normal = jacobian.T @ (weights[:, None] * jacobian) + _PRIOR**2 * np.eye(len(x))
        slope = jacobian.T @ (weights * residuals) + _PRIOR**2 * (x - fit.start)
        loss = fit.loss(x)
        while damping < 100:
            trial = x - np.linalg.solve(normal + damping**2 * np.eye(len(x)), slope).clip(-1, 1)
            if fit.loss(trial) < loss:
                x, damping = trial, damping / 2
                break
            damping *= 3
    return {
        name: replace(cost, **{field: float(f"{getattr(cost, field):.3g}") for field in FIELDS})
        for name, cost in fit.costs(x).items()
    }


def selection_errors(races: Sequence[Race], device: Device) -> list[float]:
    """For each race, the time of the recipe that these costs choose over the best time."""

    def rank(recipe: Recipe) -> tuple[bool, int, float]:
        estimate = recipe.pieces * sum(step.time(device) for step in recipe.piece)
        return recipe.is_variant, -recipe.operation.priority, estimate

    return [min(race, key=rank).microseconds / min(recipe.microseconds for recipe in race) for race in races]


class _Fit:
    """Its unknowns are the logarithms of the coefficients that change some step's time."""

    def __init__(self, races: Sequence[Race], device: Device) -> None:
        self._device = device
        races = [kept for race in races if (kept := [recipe for recipe in race if recipe.pieces == 1])]
        recipes = [recipe for race in races for recipe in race]
        self._measured = np.array([recipe.microseconds for recipe in recipes])
        self._race = np.repeat(np.arange(len(races)), list(map(len, races)))
        self._weights = np.ones(len(recipes))
        self._steps: dict[str, list[tuple[int, Step]]] = defaultdict(list)
        for index, recipe in enumerate(recipes):
            for step in recipe.piece:
                self._steps[step.operation.cost_name].append((index, step))
        self._before = {name: device.cost_of(steps[0][1].operation) or _UNKNOWN for name, steps in self._steps.items()}
        self._unknowns = [
            (name, field)
            for name, cost in self._before.items()
            for field in FIELDS
            if (self._times(name, replace(cost, **{field: 2})) != self._times(name, cost)).any()
        ]
        self.start = np.log([max(getattr(self._before[name], field), _FLOOR) for name, field in self._unknowns])

    def costs(self, x: Any) -> dict[str, Cost]:
        costs = dict(self._before)
        for (name, field), value in zip(self._unknowns, map(math.exp, x), strict=True):
            low, high = _RANGES.get(field, (0, math.inf))
            costs[name] = replace(costs[name], **{field: min(max(value, low), high)})
        return costs

    def _times(self, name: str, cost: Cost) -> Any:
        """What this name's steps add to each recipe."""
        device, steps = replace(self._device, costs={name: cost}), self._steps[name]
        return np.bincount([index for index, _ in steps], [step.time(device) for _, step in steps], len(self._race))

    def _nearness(self, times: Any) -> Any:
        """1 for the least of its race, and half that for one 9% longer."""
        least = np.full(self._race[-1] + 1, np.inf)
        np.minimum.at(least, self._race, times)
        return (least[self._race] / times) ** 8

    def _weighed(self, errors: Any) -> Any:
        squares = self._weights**2
        means = np.bincount(self._race, squares * errors) / np.bincount(self._race, squares)
        return self._weights * (errors - _SHARED * means[self._race])

    def loss(self, x: Any) -> float:
        total = sum(itertools.starmap(self._times, self.costs(x).items()))
        sizes = np.abs(self._weighed(np.log(total / self._measured)))
        huber = np.where(sizes < _OUTLIER, sizes**2, _OUTLIER * (2 * sizes - _OUTLIER))
        return float(huber.sum() + _PRIOR**2 * np.square(x - self.start).sum())

    def linearised(self, x: Any) -> tuple[Any, Any]:
        """Also weighs the recipes anew: one matters as far as it is the best, or could be taken for the best."""
        costs = self.costs(x)
        parts = {name: self._times(name, cost) for name, cost in costs.items()}
        total = sum(parts.values())
        self._weights = (
            self._weights + np.maximum(self._nearness(self._measured), self._nearness(total)).clip(0.1)
        ) / 2
        nudged = (
            self._times(name, replace(costs[name], **{field: getattr(costs[name], field) * (1 + _NUDGE)})) - parts[name]
            for name, field in self._unknowns
        )
        columns = [self._weighed(change / (_NUDGE * total)) for change in nudged]
        return self._weighed(np.log(total / self._measured)), np.stack(columns, axis=1)
