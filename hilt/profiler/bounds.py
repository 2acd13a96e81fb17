"""How far a right result may lie from the float64 reference, element by element."""

import functools
from typing import Any

import numpy as np

from hilt.library.reference import HostArray, grouped_reference, largest, reference, round_to, widened
from hilt.manifest.vocabulary import FLOAT8, TYPES, Accuracy, TypeName, integer_range, is_narrow, real_type

_INPUT_DIGITS: dict[Accuracy, int] = {"fast": 22, "tf32": 11}
_STEEPEST = 1.13  # the largest slope of any activation, which is GELU's
_SMALLEST: dict[TypeName, float] = {"f16": 2.0**-24, "bf16": 2.0**-133, "f32": 2.0**-149, "f64": 2.0**-1074}
_SMALLEST |= {"e4m3": 2.0**-10, "e5m2": 2.0**-17}
_TERMS = ("c", "bias", "alpha", "beta", "scale_a", "scale_b", "scale_d")


def worst_error(
    result: HostArray,
    a: HostArray,
    b: HostArray,
    types: tuple[TypeName, TypeName],
    exact_sums: bool = False,
    accuracy: Accuracy = "full",
    **epilogue: Any,
) -> float:
    """The largest error, as a share of its element's bound. A right result gives at most 1; a NaN gives infinity.

    `types` are the inputs' and D's. With `exact_sums`, as for small integers, only the activation and the last
    rounding may err. A complex element's error and bound are moduli.
    """
    inputs, output = map(real_type, types)
    offsets = epilogue.pop("offsets", None)
    compute = reference if offsets is None else functools.partial(grouped_reference, offsets)
    expected = compute(a, b, **epilogue)
    is_smooth = epilogue.get("activation") not in (None, "relu")
    if is_narrow(output) or output == "s32":  # these saturate, and ties are common
        if exact_sums and not is_smooth:
            return 0 if np.array_equal(widened(result), widened(round_to(expected, output))) else np.inf
        expected = np.clip(
            expected, *((-largest(output), largest(output)) if output in FLOAT8 else integer_range(output))
        )
    terms: dict[str, Any] = {name: np.abs(x) for name, x in epilogue.items() if name in _TERMS and x is not None}
    weights = widened(b) if epilogue.get("zero_b") is None else widened(b) - epilogue["zero_b"]
    magnitude = compute(np.abs(widened(a)), np.abs(weights), **terms)
    unit = 2.0 ** -(TYPES[TYPES[inputs].accumulator].digits or TYPES["f32"].digits)
    # One rounding for each term of the sum. Tensor cores truncate, and the reference rounds too: hence the 2.
    relative = 0.0 if exact_sums else 2 * (a.shape[-1] + 3) * unit + 2 * 2.0 ** -_INPUT_DIGITS.get(accuracy, 1074)
    if not exact_sums and is_narrow(inputs):  # integers add exactly, and for FP8 the tensor cores keep 14 bits
        relative = 8 * unit + (inputs in FLOAT8) * (a.shape[-1] / 32 if accuracy != "full" else 4) * 2.0**-12
    elif not exact_sums and b.dtype.itemsize == 1:  # a scaled weight may be rounded to A's type
        relative += 2.0 ** -TYPES[inputs].digits
    if np.iscomplexobj(expected):  # each of two parts has twice the terms
        relative *= 2 * np.sqrt(2)
    bound = relative * magnitude
    if is_smooth:
        bound = _STEEPEST * bound + 8 * unit * np.maximum(magnitude, 1)
    bound += (np.abs(expected) + bound) * 2.0 ** -(TYPES[output].digits or 1074) + _SMALLEST.get(output, 0.5)
    with np.errstate(invalid="ignore", over="ignore"):
        shares = np.abs(widened(result) - expected) / bound
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max(initial=0))
