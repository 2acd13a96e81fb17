"""The host reference: the definition of `gemm`, in float64 or complex128."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import ml_dtypes  # slow to import, and only the narrow floats need it

from hilt.manifest.schema import Kernel, Layout, Operation, Precision
from hilt.manifest.vocabulary import (
    ACTIVATIONS,
    FLOAT8,
    PACKED,
    TYPES,
    TypeName,
    integer_range,
    is_complex,
    output_types,
)

HostArray = NDArray[Any]
Activation = str | Callable[[Any], Any] | None  # the name of a built-in one, or a user's function


def _operation(a: TypeName) -> Operation:
    others = tuple(b for b in TYPES if output_types(a, b))
    sums: TypeName = "c128" if is_complex(a) else "f64" if TYPES[a].digits else TYPES[a].accumulator
    return Operation(
        name=f"reference_{a}",
        layout=Layout(a="any", b="any", d="any"),
        precision=Precision(a=a, b=others, accumulator=sums, d=output_types(a, a)),
        kernel=Kernel(entry="reference"),
        tile=(1, 1, 1),
        arguments=(),
        architectures=("host",),
        ragged=True,
        activations=ACTIVATIONS,
    )


OPERATIONS = {name: _operation(name) for name in TYPES if output_types(name, name)}
# The least normal exponent, as frexp gives it, of the types that ml_dtypes would round twice, through f32.
_LEAST_EXPONENTS: dict[TypeName, int] = {"bf16": -125, "e4m3": -5, "e5m2": -13}


def numpy_type(name: TypeName) -> np.dtype[Any]:
    """For a packed type, that of its elements once unpacked."""
    if name in _LEAST_EXPONENTS:
        found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, TYPES[name].long_name))
        return found
    return np.dtype(("int8" if name == "s4" else "uint8") if name in PACKED else TYPES[name].long_name)


def largest(name: TypeName) -> float:
    """Of an FP8 type."""
    return 448 if name == "e4m3" else 57344


def reference(
    a: HostArray,
    b: HostArray,
    c: HostArray | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    bias: HostArray | None = None,
    activation: Activation = None,
    clamp: tuple[float, float] | None = None,
    scale_a: Any = None,
    scale_b: Any = None,
    zero_b: Any = None,
    scale_d: Any = None,
    xor: bool = False,
) -> HostArray:
    """D, before it is rounded to its type. Each scale broadcasts to its matrix, taken with both axes."""
    lacking = (-2,) * (a.ndim == 1) + (-1,) * (b.ndim == 1)
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    with np.errstate(all="ignore"):
        if alpha == 0:
            product = _product(left[..., :0], right[..., :0, :], None, None, None, xor)
        else:
            product = _product(left, right, scale_a, scale_b, zero_b, xor)
        d = _times(np.multiply, alpha, product.squeeze(lacking))
        if c is not None and beta != 0:
            d += _times(np.multiply, beta, widened(c))
        if bias is not None:
            d += widened(bias if b.ndim > 1 else bias.reshape(()))
        d = activate(d, activation)
        d = d if clamp is None else np.clip(d, *clamp)
        return np.asarray(d if scale_d is None else d * scale_d)


def _product(a: HostArray, b: HostArray, scale_a: Any, scale_b: Any, zero_b: Any, xor: bool) -> HostArray:
    x, y = widened(a), widened(b)
    if a.dtype.kind not in "iu":
        y = y if zero_b is None else y - zero_b
        return _times(np.matmul, x if scale_a is None else x * scale_a, y if scale_b is None else y * scale_b)
    sums = x @ y  # exact, since they stay below 2^53
    if xor:
        sums = x.sum(axis=-1, keepdims=True) + y.sum(axis=-2, keepdims=True) - 2 * sums
    wrapped: HostArray = sums.astype(np.int64).astype(np.int32).astype(np.float64)
    for scale in (scale_a, scale_b):
        wrapped *= 1 if scale is None else scale
    return wrapped


def grouped_reference(offsets: HostArray, a: HostArray, b: HostArray, **terms: Any) -> HostArray:
    """The offsets must rise. Rows past the last have a product of zero."""
    d, (m, n) = np.empty((len(a), b.shape[2])), (len(a), b.shape[2])
    for index, (start, end) in enumerate(itertools.pairwise([0, *offsets, m])):
        group, own = min(index, len(b) - 1), dict(terms)
        for name, x in terms.items():
            if np.ndim(x) and name in ("c", "scale_a"):
                own[name] = np.broadcast_to(x, (m, n if name == "c" else x.shape[-1]))[start:end]
            elif name in ("bias", "scale_b") and np.ndim(x) == (2 if name == "bias" else 3):
                own[name] = x[group % len(x)]
        if index > group:
            own["alpha"] = 0
        d[start:end] = reference(a[start:end], b[group], **own)
    return d


def round_to(values: HostArray, name: TypeName) -> HostArray:
    """To nearest even. Integers and FP8 saturate, and as an integer, NaN is 0."""
    with np.errstate(all="ignore"):
        if not TYPES[name].digits and values.dtype != numpy_type(name):
            values = np.asarray(np.clip(np.rint(np.nan_to_num(values)), *integer_range(name)))
        if name in FLOAT8:
            values = np.clip(values, -largest(name), largest(name))
        if name in _LEAST_EXPONENTS:
            exponent = np.maximum(np.frexp(values)[1], _LEAST_EXPONENTS[name]) - TYPES[name].digits
            values = np.asarray(np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent))
        return values.astype(numpy_type(name), copy=False)


def without_repeats(array: HostArray) -> HostArray:
    """The array with each broadcast axis cut to one element."""
    return array[(*(slice(0, 1) if stride == 0 else slice(None) for stride in array.strides), ...)]


def joined(real: HostArray, imag: HostArray) -> HostArray:
    """Unlike `real + 1j * imag`, this keeps an infinity in its own part."""
    result = np.empty(np.shape(real), np.complex128)
    result.real, result.imag = real, imag
    return result


def widened(array: HostArray) -> HostArray:
    wide = np.complex128 if np.iscomplexobj(array) else np.float64
    return np.broadcast_to(without_repeats(array).astype(wide, copy=False), array.shape)


def _times(multiply: Callable[[Any, Any], Any], x: Any, y: Any) -> HostArray:
    """A real factor multiplies each part of a complex one. NumPy would give it a zero part, and make Inf into NaN."""
    if np.iscomplexobj(x) == np.iscomplexobj(y):
        return np.asarray(multiply(x, y))
    if np.iscomplexobj(x):
        return joined(multiply(x.real, y), multiply(x.imag, y))
    return joined(multiply(x, y.real), multiply(x, y.imag))


@np.errstate(all="ignore")
def activate(x: HostArray, activation: Activation) -> HostArray:
    result: HostArray = x
    if callable(activation):
        result = np.broadcast_to(np.asarray(activation(x.copy()), float), x.shape).copy()
    elif activation == "relu":
        result = np.maximum(x, 0)
    elif activation == "gelu":
        result = x / 2 * np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), float, x.size).reshape(x.shape)
    elif activation == "gelu_tanh":
        result = x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    elif activation is not None:
        result = (x if activation == "silu" else 1) / (1 + np.exp(-x))
    return result
