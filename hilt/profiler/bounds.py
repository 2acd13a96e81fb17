"""How far a right result may lie from the float64 reference, element by element."""

from typing import Any

import numpy as np

from hilt.library.reference import HostArray, reference, widened
from hilt.manifest.vocabulary import TYPES, Accuracy, TypeName, real_type

_INPUT_DIGITS: dict[Accuracy, int] = {"fast": 22, "tf32": 11}
_STEEPEST = 1.13  # the largest slope of any activation, which is GELU's
_SMALLEST: dict[TypeName, float] = {"f16": 2.0**-24, "bf16": 2.0**-133, "f32": 2.0**-149, "f64": 2.0**-1074}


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
    expected = reference(a, b, **epilogue)
    terms = {
        name: np.abs(x) for name, x in epilogue.items() if name in ("c", "bias", "alpha", "beta") and x is not None
    }
    magnitude = reference(np.abs(a), np.abs(b), **terms)
    unit = 2.0 ** -TYPES[TYPES[inputs].accumulator].digits
    # One rounding for each term of the sum. Tensor cores truncate, and the reference rounds too: hence the 2.
    relative = 0.0 if exact_sums else 2 * (a.shape[-1] + 3) * unit + 2 * 2.0 ** -_INPUT_DIGITS.get(accuracy, 1074)
    if np.iscomplexobj(expected):  # each of two parts has twice the terms
        relative *= 2 * np.sqrt(2)
    bound = relative * magnitude
    if epilogue.get("activation") not in (None, "relu"):
        bound = _STEEPEST * bound + 8 * unit * np.maximum(magnitude, 1)
    bound += (np.abs(expected) + bound) * 2.0 ** -TYPES[output].digits + _SMALLEST[output]
    with np.errstate(invalid="ignore", over="ignore"):
        shares = np.abs(widened(result) - expected) / bound
    return float(np.nan_to_num(shares, nan=np.inf, posinf=np.inf).max(initial=0))
