"""A call's options: all its arguments but the arrays, the scalars and the stream."""

import math
from typing import Any, NamedTuple

import numpy as np

from hilt.errors import ArgumentError, suggestion
from hilt.handles.adapters import real_number
from hilt.manifest.vocabulary import ACCURACIES, MATHS, MAX_SPLIT_K, SPLIT_MODES


class Options(NamedTuple):
    out_dtype: Any
    activation: Any
    clamp: tuple[float, float] | None
    accuracy: Any
    operation: Any
    split_k: Any = None
    split_k_mode: Any = None
    batch_invariant: Any = False
    math: Any = None


def clamp_bounds(clamp: Any) -> tuple[float, float]:
    try:
        low, high = clamp
    except TypeError, ValueError:
        raise ArgumentError(f"clamp is {clamp!r}: give (low, high), where either may be None") from None
    bounds = -math.inf if low is None else real_number(low), math.inf if high is None else real_number(high)
    if not bounds[0] <= bounds[1]:
        raise ArgumentError(f"clamp is {clamp!r}: low must not exceed high, and neither may be NaN")
    return bounds


def check_options(options: Options) -> None:
    if options.math is not None and options.math not in MATHS:
        raise ArgumentError(f"math is {options.math!r}{suggestion(options.math, MATHS)}")
    if options.accuracy not in ACCURACIES:
        raise ArgumentError(f"accuracy is {options.accuracy!r}{suggestion(options.accuracy, ACCURACIES)}")
    count, mode = options.split_k, options.split_k_mode
    if count is not None and not (
        isinstance(count, int | np.integer) and count is not True and 0 < count <= MAX_SPLIT_K
    ):
        raise ArgumentError(f"split_k is {count!r}, and must be a whole number from 1 to {MAX_SPLIT_K}, or None")
    if mode is not None and mode not in SPLIT_MODES:
        raise ArgumentError(f"split_k_mode is {mode!r}{suggestion(mode, SPLIT_MODES)}")
    if not isinstance(options.batch_invariant, bool | np.bool_):
        raise ArgumentError(f"batch_invariant is {options.batch_invariant!r}, and must be True or False")
    if options.batch_invariant and (count or mode):
        raise ArgumentError("batch_invariant decides how K is split: leave out split_k and split_k_mode")
