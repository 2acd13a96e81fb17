"""Chooses the pack operation for one copy."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from hilt.library.device import Device
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES
from hilt.planner.complexes import flattened, paired
from hilt.planner.forms import as_needed
from hilt.planner.problem import Extras, Operand, Problem, Unfit, round_up
from hilt.planner.steps import Step

_REMEMBERED = 1024


class Packer:
    def __init__(self, helpers: Sequence[Operation], device: Device) -> None:
        self._packs = [operation for operation in helpers if operation.kind == "pack"]
        self._casts = [operation for operation in helpers if operation.kind == "cast"]
        self.device = device
        self.pack = functools.lru_cache(_REMEMBERED)(self._pack)

    def _pack(self, source: Operand, target: Operand, roomy: bool, scales: Extras | None = None) -> tuple[float, Step]:
        """The fastest copy, and its time. A `roomy` target may be written up to the start of its next row.

        With `scales`, which are named for `a`, the source is quantised weights, and K lies along the rows of both.
        """
        is_turned = scales is None and target.is_column_major
        a, d = (x.transposed() if is_turned else x for x in (source, target))
        a, d = (flattened(paired(x) if x.is_complex else x) for x in (a, d))
        a, d = _as_bytes(a if all(a.shape) else replace(a, dtype=d.dtype), d)
        copy = Problem(a, a, d, extras=scales or ())
        able = (operation for operation in self._packs if _copies(operation, a, d, scales is not None))
        found = [option for operation in able if (option := self._try(operation, copy, roomy))]
        if not found:
            raise Unfit(f"no pack operation can copy {source.buffer} into the form that it needs")
        return min(found, key=lambda pair: (-pair[1].operation.priority, pair[0]))

    def cast(self, source: Operand, target: Operand) -> Step:
        """By the first of the highest priority that has both types."""
        for operation in sorted(self._casts, key=lambda operation: -operation.priority):
            a, d = as_needed(source, operation.needs["a"]), as_needed(target, operation.needs["d"])
            if a and d and a.dtype in operation.precision.of("a") and d.dtype in operation.precision.outputs:
                return Step(operation, Problem(a, a, d))
        raise Unfit("no cast operation has both types")

    def _try(self, operation: Operation, copy: Problem, roomy: bool) -> tuple[float, Step] | None:
        batch, rows, columns = copy.d.shape
        padded = round_up(columns, operation.granules[1])
        has_room = roomy and copy.d.strides[2] == 1 and padded <= copy.d.strides[1]
        if (
            rows % operation.granules[0]
            or copy.a.shape[1] % operation.granules[0]
            or (padded > columns and not has_room)
        ):
            return None
        a = as_needed(copy.a, operation.needs["a"])
        d = as_needed(replace(copy.d, shape=(batch, rows, padded)), operation.needs["d"])
        if a is None or d is None:
            return None
        step = Step(operation, Problem(a, a, d, extras=copy.extras))
        try:
            step.check_limits(self.device)
        except Unfit:
            return None
        return step.time(self.device), step


def _copies(operation: Operation, a: Operand, d: Operand, scales: bool) -> bool:
    sources = operation.precision.of("a") or (d.dtype,)
    if a.dtype not in sources or d.dtype not in operation.precision.outputs or scales != ("zero" in operation.words):
        return False
    return a.negate == d.negate or "negate" in operation.words


def _as_bytes(a: Operand, d: Operand) -> tuple[Operand, Operand]:
    """Packed rows that stay as they are. Kernels ignore a spare nibble, but spare bits must be cleared."""
    count = 8 // TYPES[a.dtype].bits
    if count < 2 or a.dtype != d.dtype or a.blocks or d.blocks or (a.strides[2], d.strides[2]) != (1, 1):
        return a, d
    if count > 2 and a.shape[2] % count:
        return a, d

    def in_bytes(x: Operand) -> Operand:
        shape, strides = (*x.shape[:2], -(-x.shape[2] // count)), (x.strides[0] // count, x.strides[1] // count, 1)
        return replace(x, dtype="u8", shape=shape, strides=strides)

    return in_bytes(a), in_bytes(d)
