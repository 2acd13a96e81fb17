"""The recipes that tuning found fastest on one device, by problem."""

import warnings

from msgspec import Struct

from hilt.errors import HiltWarning
from hilt.library.device import Device
from hilt.library.records import Records
from hilt.library.registry import Registry
from hilt.planner.problem import Problem
from hilt.planner.recipes import Choice, Recipe


class Winner(Struct, frozen=True, forbid_unknown_fields=True):
    choice: Choice
    cubin: str  # the SHA-256 of the operation's binary, when it was timed
    microseconds: float


def key_of(problem: Problem, workspace_limit: int) -> str:
    """All that can change which recipe is fastest."""
    words = []
    for name, x in problem.operands.items():
        marks: dict[str, object] = {
            "conjugate": x.conjugate,
            "negated": x.negate,
            "planar": x.imag,
            "prepared": x.parts,
        }
        marks |= {f"blocks {x.blocks}": x.blocks, f"grain {x.grain}": any(x.grain)}
        layout = f"{'x'.join(map(str, x.shape))} strides {','.join(map(str, x.strides))} aligned {min(x.alignment, 16)}"
        words.append(" ".join([name, x.dtype, layout, *(mark for mark, is_set in marks.items() if is_set)]))
    for option in ("activation", "clamped", "aliased", "split_k", "split_k_mode", "batch_invariant", "accuracy", "xor"):
        if value := getattr(problem, option):
            words.append(option if value is True else f"{option} {value}")
    words += [*sorted(problem.numbers), *["grouped"] * bool(problem.offsets), *["listed"] * problem.listed]
    return "; ".join([*words, f"workspace_limit {workspace_limit}"])


class Winners:
    """Reads its file once, so a handle's choices do not change under it unless it tunes."""

    def __init__(self, registry: Registry, device: Device) -> None:
        self._registry, self._device = registry, device
        self.records = Records.in_cache("tuning", device, Winner)
        self._entries = self.records.read()

    def choice_for(self, problem: Problem, workspace_limit: int) -> Choice | None:
        winner = self._entries.get(key := key_of(problem, workspace_limit)) if self._entries else None
        if winner is None or winner.choice.operation not in self._registry:  # it may be from another handle's manifest
            return None
        operation = self._registry[winner.choice.operation]
        runs = self._registry.architecture(operation, self._device)
        if runs and self._registry.binary(operation, self._device).sha256 == winner.cubin:
            return winner.choice
        message = f"{operation.name} has changed since it was tuned, so {self.records.path} is ignored for this product"
        warnings.warn(f"{message}: tune it again", HiltWarning, stacklevel=2)
        self._entries.pop(key, None)
        return None

    def keep(self, problem: Problem, workspace_limit: int, recipe: Recipe) -> None:
        cubin = self._registry.binary(recipe.operation, self._device).sha256
        entry = {key_of(problem, workspace_limit): Winner(recipe.choice, cubin, round(recipe.microseconds, 2))}
        self.records.update(self._device, entry)
        self._entries |= entry
