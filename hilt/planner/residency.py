"""Cuts a product of host arrays into panels, so that copies overlap the work, and what is on the device fits there."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hilt.planner.problem import round_up

Axis = int | str  # a batch axis counted from the end, or `m`, `n` or `k`
Panel = dict[Axis, slice]

OVERLAPPED_BYTES = 2**26  # from which the product runs in parts, beside the copies
_OVERLAPPED_PARTS = 4
_IN_FLIGHT = 3  # panels: one that arrives, one that is multiplied, and one that leaves
_GRANULES: dict[Axis, int] = {"m": 256, "n": 256, "k": 256}  # whole tiles, and whole blocks of scales


class Resident(NamedTuple):
    """An array that must be on the device."""

    bytes: int
    axes: frozenset[Axis]  # along which a panel has only its own part of it


def axes_of(batch_axes: int, has_rows: bool, has_columns: bool) -> dict[str, tuple[Axis, ...]]:
    """By role. An array has the last of its axes, as in broadcasting."""
    batch = tuple(range(-batch_axes, 0))
    d: tuple[Axis, ...] = (*batch, *"m" * has_rows, *"n" * has_columns)
    axes: dict[str, tuple[Axis, ...]] = {"out": d, "c": d, "bias": ("n",)}
    axes |= dict.fromkeys(("a", "scale_a"), (*batch, "m", "k"))
    axes |= dict.fromkeys(("b", "scale_b", "zero_b"), (*batch, "k", "n"))
    return axes if has_columns else axes | {"b": ("k",)}


def panels(sizes: Mapping[Axis, int], arrays: Sequence[Resident], room: float) -> list[Panel]:
    """`sizes` has the axes that may be cut. K changes fastest, then m, so that B is copied once."""
    lengths = dict(sizes)

    def needed(lengths: Mapping[Axis, int]) -> float:
        shares = (math.prod(lengths[axis] / sizes[axis] for axis in x.axes & sizes.keys()) for x in arrays)
        return sum(x.bytes * min(1, _IN_FLIGHT * share) for x, share in zip(arrays, shares, strict=True))

    def divided(parts: int) -> Iterator[dict[Axis, int]]:
        for axis, length in lengths.items():
            if (shorter := round_up(-(-length // parts), _GRANULES.get(axis, 1))) < length:
                yield lengths | {axis: shorter}

    if needed(lengths) >= OVERLAPPED_BYTES:
        options = (option for option in divided(_OVERLAPPED_PARTS) if option.get("k") == sizes.get("k"))
        lengths = min(options, key=needed, default=lengths)
    while needed(lengths) > room and (options_left := list(divided(4))):
        lengths = min(options_left, key=needed)
    order = sorted((axis for axis in sizes if lengths[axis] < sizes[axis]), key=lambda axis: "nmk".find(str(axis)))
    cuts = ([slice(start, start + lengths[x]) for start in range(0, sizes[x], lengths[x])] for x in order)
    return [dict(zip(order, slices, strict=True)) for slices in itertools.product(*cuts)]
