"""How far a right result may lie from the float64 reference, element by element."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hilt.library.reference import HostArray, activate, grouped_reference, largest, reference, round_to, widened
from hilt.manifest.vocabulary import FLOAT8, TYPES, WRAPPING, Accuracy, TypeName, integer_range, is_narrow, real_type

_INPUT_DIGITS: dict[Accuracy, int] = {"fast": 22, "tf32": 11}
_STEEPEST = 1.13  # the largest slope of any activation, which is GELU's
_SMALLEST: dict[TypeName, float] = {"f16": 2.0**-24, "bf16": 2.0**-133, "f32": 2.0**-149, "f64": 2.0**-1074}
_SMALLEST |= {"e4m3": 2.0**-10, "e5m2": 2.0**-17}
_AFTER_SUMS = ("activation", "clamp", "scale_d")
_TERMS = ("c", "bias", "alpha", "beta", "scale_a", "scale_b", "scale_d")


class Expectation:
    """`types` are the inputs' and D's. A complex element's error and bound are moduli.

    With `exact_sums`, as for small integers, only the activation and the last rounding may err.
    """

    def __init__(
        self,
        a: HostArray,
        b: HostArray,
        types: tuple[TypeName, TypeName],
        exact_sums: bool = False,
        accuracy: Accuracy = "full",
        **epilogue: Any,
    ) -> None:
        inputs, self._output = map(real_type, types)
        offsets, activation, output = epilogue.pop("offsets", None), epilogue.get("activation"), self._output
        compute = reference if offsets is None else functools.partial(grouped_reference, offsets)
        self.values, self._may_be_nan = compute(a, b, **epilogue), callable(activation)
        is_smooth = activation not in (None, "relu")
        if is_narrow(output) or output in WRAPPING:  # these saturate, and ties are common
            if exact_sums and not is_smooth:
                self.values, self._bound = widened(round_to(self.values, output)), np.zeros(())
                return
            ends = (-largest(output), largest(output)) if output in FLOAT8 else integer_range(output)
            self.values = np.clip(self.values, *ends)
        terms: dict[str, Any] = {name: np.abs(x) for name, x in epilogue.items() if name in _TERMS and x is not None}
        weights = widened(b) if epilogue.get("zero_b") is None else widened(b) - epilogue["zero_b"]
        magnitude = compute(np.abs(widened(a)), np.abs(weights), **terms)
        unit = 2.0 ** -(TYPES[TYPES[inputs].accumulator].digits or TYPES["f32"].digits)
        relative = 0.0 if exact_sums else _error_of_sums(a, b, inputs, unit, accuracy)
        if np.iscomplexobj(self.values):  # each of two parts has twice the terms
            relative *= 2 * np.sqrt(2)
        bound = relative * magnitude
        if callable(activation):
            x = compute(a, b, **{name: y for name, y in epilogue.items() if name not in _AFTER_SUMS})
            gain = terms.get("scale_d", 1)
            bound = gain * _error_through(activation, x, bound / gain, unit)
        elif is_smooth:
            bound = _STEEPEST * bound + 8 * unit * np.maximum(magnitude, 1)
        rounding = (np.abs(self.values) + bound) * 2.0 ** -(TYPES[output].digits or 1074)
        self._bound = bound + rounding + _SMALLEST.get(output, 0.5)

    @np.errstate(all="ignore")
    def shares(self, result: HostArray) -> HostArray:
        """Each error as a share of its bound. A right result gives at most 1; a NaN gives infinity."""
        found = widened(result)
        errors = np.abs(found - self.values)
        shares = np.nan_to_num(np.where(errors == 0, 0, errors / self._bound), nan=np.inf, posinf=np.inf)
        if np.isrealobj(found) and not np.isfinite(found).all():  # the right value may not fit D's type
            rounded = widened(round_to(self.values, self._output))
            shares = np.where((found == rounded) | (self._may_be_nan & np.isnan(found) & np.isnan(rounded)), 0, shares)
        return np.asarray(shares)

    def worst(self, result: HostArray) -> float:
        return float(self.shares(result).max(initial=0))

    def complaint(self, result: HostArray) -> str | None:
        """About the worst element, unless all are right."""
        if (shares := self.shares(result)).max(initial=0) <= 1:
            return None
        at = tuple(map(int, np.unravel_index(shares.argmax(), shares.shape)))
        return (
            f"D{list(at)} is {widened(result)[at]:.8g} and should be {self.values[at]:.8g}, off by {shares[at]:.3g}"
            f" times its bound; {np.count_nonzero(shares > 1)} of {shares.size} are wrong"
        )


def _error_of_sums(a: HostArray, b: HostArray, inputs: TypeName, unit: float, accuracy: Accuracy) -> float:
    """As a share of |A| @ |B|."""
    if is_narrow(inputs):  # integers add exactly, and for FP8 the tensor cores keep 14 bits
        return 8 * unit + (inputs in FLOAT8) * (a.shape[-1] / 32 if accuracy != "full" else 4) * 2.0**-12
    # One rounding for each term of the sum. Tensor cores truncate, and the reference rounds too: hence the 2.
    relative = 2 * (a.shape[-1] + 3) * unit + 2 * 2.0 ** -_INPUT_DIGITS.get(accuracy, 1074)
    # A scaled weight may be rounded to A's type.
    return float(relative + (b.dtype.itemsize == 1) * 2.0 ** -TYPES[inputs].digits)


@np.errstate(all="ignore")
def _error_through(function: Callable[[Any], Any], x: HostArray, bound: HostArray, unit: float) -> HostArray:
    """Nothing is known of its slope, so it is tried at both ends of what its argument may be."""
    y, reach = activate(x, function), bound + 4 * unit * np.abs(x)
    moved = np.fmax(*(np.abs(activate(x + sign * reach, function) - y) for sign in (-1, 1)))
    return np.asarray(np.nan_to_num(moved) + 16 * unit * np.fmax(np.fmax(np.abs(x), np.abs(y)), 1))
