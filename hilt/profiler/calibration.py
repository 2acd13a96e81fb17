"""Fits the coefficients of the cost model to measured recipes."""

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
    "bandwidth",
)
_UNKNOWN = Cost(launch=2, tile=0.5, step=0.5, latency=0.5)  # where an operation with no cost starts
_FLOOR = 0.01  # coefficients are fitted as logarithms, so none may start at zero
_ITERATIONS = 25
_PRIOR = 0.01  # the pull toward the coefficients that there were, which holds those that the data hardly touch
_SHARED = 0.7  # of an error common to a whole race is forgiven, since it changes no ranking
_OUTLIER = 0.1
_NUDGE = 0.01


def fitted(races: Sequence[Race], device: Device) -> dict[str, Cost]:
    """For each name that the races use, by robust least squares on the logarithm of the time."""
    fit = _Fit(races, device)
    x, damping = fit.start, 0.1
    for _ in range(_ITERATIONS):
        residuals, jacobian = fit.linearised(x)
        weights = 1 / np.maximum(np.abs(residuals) / _OUTLIER, 1)
        normal = jacobian.T @ (weights[:, None] * jacobian) + _PRIOR**2 * np.eye(x.size)
        slope = jacobian.T @ (weights * residuals) + _PRIOR**2 * (x - fit.start).ravel()
        loss = fit.loss(x)
        while damping < 1e4:
            move = np.linalg.solve(normal + damping**2 * np.eye(x.size), slope).clip(-1, 1)
            if fit.loss(trial := x - move.reshape(x.shape)) < loss:
                x, damping = trial, damping / 2
                break
            damping *= 4
    used = np.abs(fit.linearised(x)[1]).sum(axis=0).reshape(x.shape) > 0
    used[:, -1] = True  # at its cap of 1 it has no slope
    return {
        name: replace(
            cost,
            **{f: float(f"{getattr(fit.cost(name, row), f):.3g}") for f, on in zip(FIELDS, ons, strict=True) if on},
        )
        for (name, cost), row, ons in zip(fit.before.items(), x, used, strict=True)
    }


def selection_errors(races: Sequence[Race], device: Device) -> list[float]:
    """For each race, the time of the recipe that these costs choose over the best time."""

    def rank(recipe: Recipe) -> tuple[bool, int, float]:
        estimate = recipe.pieces * sum(step.time(device) for step in recipe.piece)
        return recipe.is_variant, -recipe.operation.priority, estimate

    return [min(race, key=rank).microseconds / min(recipe.microseconds for recipe in race) for race in races]


class _Fit:
    def __init__(self, races: Sequence[Race], device: Device) -> None:
        self._device = device
        races = [kept for race in races if (kept := [recipe for recipe in race if recipe.pieces == 1])]
        self._steps: dict[str, list[tuple[int, Step]]] = defaultdict(list)
        recipes = [recipe for race in races for recipe in race]
        for index, recipe in enumerate(recipes):
            for step in recipe.piece:
                self._steps[step.operation.cost_name].append((index, step))
        self.before = {name: device.cost_of(steps[0][1].operation) or _UNKNOWN for name, steps in self._steps.items()}
        self.start = np.log([[max(getattr(cost, field), _FLOOR) for field in FIELDS] for cost in self.before.values()])
        self._measured = np.array([recipe.microseconds for recipe in recipes])
        self._race = np.repeat(np.arange(len(races)), list(map(len, races)))
        # A recipe matters as far as it could be mistaken for the best.
        bests = np.array([min(recipe.microseconds for recipe in race) for race in races])
        self._weights = 0.15 + 0.85 * (bests[self._race] / self._measured) ** 3

    def cost(self, name: str, row: Any) -> Cost:
        values = dict(zip(FIELDS, map(math.exp, row), strict=True))
        return replace(self.before[name], **values | {"bandwidth": min(values["bandwidth"], 1.0)})

    def _times(self, name: str, row: Any) -> Any:
        """What this name's steps add to each recipe."""
        device, steps = replace(self._device, costs={name: self.cost(name, row)}), self._steps[name]
        return np.bincount([index for index, _ in steps], [step.time(device) for _, step in steps], len(self._race))

    def _weighed(self, errors: Any) -> Any:
        means = np.bincount(self._race, self._weights * errors) / np.bincount(self._race, self._weights)
        return self._weights * (errors - _SHARED * means[self._race])

    def loss(self, x: Any) -> float:
        sizes = np.abs(self._weighed(np.log(sum(map(self._times, self.before, x)) / self._measured)))
        huber = np.where(sizes < _OUTLIER, sizes**2, _OUTLIER * (2 * sizes - _OUTLIER))
        return float(huber.sum() + _PRIOR**2 * np.square(x - self.start).sum())

    def linearised(self, x: Any) -> tuple[Any, Any]:
        parts = list(map(self._times, self.before, x))
        total = sum(parts)
        columns = [
            self._weighed((self._times(name, row + nudge) - part) / (_NUDGE * total))
            for name, row, part in zip(self.before, x, parts, strict=True)
            for nudge in _NUDGE * np.eye(len(FIELDS))
        ]
        return self._weighed(np.log(total / self._measured)), np.stack(columns, axis=1)
