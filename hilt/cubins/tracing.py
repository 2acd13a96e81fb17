"""Runs a user's activation, which is written for NumPy, on the tensors of something else."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hilt.errors import BuildError, suggestion

# Takes one of the names below and its operands, which are tensors or floats. A condition is 1.0 or 0.0.
Apply = Callable[..., Any]

ARITHMETIC = ("add", "subtract", "multiply", "divide", "absolute", "maximum", "minimum", "power", "where")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
FUNCTIONS = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "erf", "erfc"),
    *("tanh", "sinh", "cosh", "sin", "cos", "arctan", "floor", "ceil", "rint"),
)
_DERIVED: dict[str, Callable[..., Any]] = {
    "positive": lambda x: x,
    "negative": lambda x: x * -1,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "fabs": abs,
    "sign": lambda x: np.where(x > 0, 1, np.where(x < 0, -1, x * 0)),
    "expit": lambda x: 1 / (1 + np.exp(-x)),
    "logaddexp": lambda x, y: np.where(x == y, x + math.log(2), np.maximum(x, y) + np.log1p(np.exp(-abs(x - y)))),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, _or(low, -math.inf)), _or(high, math.inf)),
    "isnan": lambda x: x != x,
    "logical_and": lambda x, y: np.where(x, y, 0) != 0,
    "logical_or": lambda x, y: np.where(x, 1, y) != 0,
    "logical_not": lambda x: x == 0,
}
_SYNONYMS = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
_MOST_FACTORS = 16  # a whole power up to this is a product


def _or(bound: Any, default: float) -> Any:
    return default if bound is None else bound


def traced(function: Callable[[Any], Any], x: Any, apply: Apply) -> Any:
    result = function(Value(x, apply))
    if not isinstance(result, Value):
        raise BuildError(f"the activation gave a {type(result).__name__}, and must compute an array from its argument")
    return result.tensor


class Value(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, tensor: Any, apply: Apply, is_condition: bool = False) -> None:
        self.tensor, self._apply, self._is_condition = tensor, apply, is_condition

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        result = self._call(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}", operands, options)
        if out is None:
            return result
        vars(out[0]).update(vars(result))  # as in `x *= 2`
        return out[0]

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        return self._call(function.__name__, operands, options)

    def __bool__(self) -> bool:
        raise BuildError("an activation gets many elements at once: use np.where, np.maximum or np.minimum to choose")

    def __float__(self) -> float:
        raise BuildError("an activation gets many elements at once: use NumPy's functions in place of `math`")

    def _call(self, name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, known = _SYNONYMS.get(name, name), (*ARITHMETIC, *COMPARISONS, *FUNCTIONS, *_DERIVED)
        if name not in known or options:
            reason = f"with {', '.join(options)}" if name in known else f"in a kernel{suggestion(name, known)}"
            raise BuildError(f"an activation cannot use np.{name} {reason}")
        if name in ("add", "subtract") and all(getattr(x, "_is_condition", False) for x in operands):
            raise BuildError("NumPy adds two conditions as `|`: write that, or multiply one by 1.0")
        if name in _DERIVED:
            return _DERIVED[name](*operands)
        if any(np.ndim(x) for x in operands if not isinstance(x, Value)):
            raise BuildError("an activation's constants must be single numbers")
        if name == "power" and not isinstance(operands[1], Value) and operands[1] in range(1, _MOST_FACTORS + 1):
            return functools.reduce(np.multiply, [operands[0]] * int(operands[1]))
        tensors = (x.tensor if isinstance(x, Value) else float(x) for x in operands)
        return Value(self._apply(name, *tensors), self._apply, name in COMPARISONS)
