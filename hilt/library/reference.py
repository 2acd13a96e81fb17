"""The host reference: the definition of `gemm`, in float64 or complex128."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hilt.manifest.schema import Kernel, Layout, Operation, Precision
from hilt.manifest.vocabulary import ACTIVATIONS, TYPES, TypeName, is_complex, output_types

HostArray = NDArray[Any]

OPERATIONS = {
    name: Operation(
        name=f"reference_{name}",
        layout=Layout(a="any", b="any", d="any"),
        precision=Precision(a=name, b=name, accumulator="c128" if is_complex(name) else "f64", d=output_types(name)),
        kernel=Kernel(entry="reference"),
        tile=(1, 1, 1),
        arguments=(),
        architectures=("host",),
        ragged=True,
        activations=ACTIVATIONS,
    )
    for name in TYPES
}


def numpy_type(name: TypeName) -> np.dtype[Any]:
    if name == "bf16":
        import ml_dtypes  # slow to import, and only bf16 needs it

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(TYPES[name].long_name)


def reference(
    a: HostArray,
    b: HostArray,
    c: HostArray | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    bias: HostArray | None = None,
    activation: str | None = None,
    clamp: tuple[float, float] | None = None,
) -> HostArray:
    """D, before it is rounded to its type."""
    if alpha == 0:
        a, b = a[..., :0], b[:0] if b.ndim == 1 else b[..., :0, :]
    with np.errstate(all="ignore"):
        d = _times(np.multiply, alpha, _times(np.matmul, widened(a), widened(b)))
        if c is not None and beta != 0:
            d += _times(np.multiply, beta, widened(c))
        if bias is not None:
            d += widened(bias if b.ndim > 1 else bias.reshape(()))
        d = _activate(d, activation)
        return np.asarray(d if clamp is None else np.clip(d, *clamp))


def round_to(values: HostArray, name: TypeName) -> HostArray:
    with np.errstate(all="ignore"):
        if name == "bf16":  # ml_dtypes goes through f32, which would round twice
            exponent = np.maximum(np.frexp(values)[1], -125) - TYPES[name].digits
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


def _activate(x: HostArray, activation: str | None) -> HostArray:
    result: HostArray = x
    if activation == "relu":
        result = np.maximum(x, 0)
    elif activation == "gelu":
        result = x / 2 * np.fromiter(map(math.erfc, (x / -math.sqrt(2)).flat), float, x.size).reshape(x.shape)
    elif activation == "gelu_tanh":
        result = x / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))
    elif activation is not None:
        result = (x if activation == "silu" else 1) / (1 + np.exp(-x))
    return result
