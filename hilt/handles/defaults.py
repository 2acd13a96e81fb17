"""The default handles, and `hilt.matmul` on them."""

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.handle import Handle
from hilt.handles.places import cast, description_of
from hilt.handles.promotion import can_cast, input_type, result_of
from hilt.manifest.vocabulary import TypeName, is_complex, output_types, type_name


def default_handle(device: int | None = None) -> Handle:
    """The one for a GPU, or with None, for host arrays. Those go to the current GPU, if there is one."""
    return _handle(device)


_handle = functools.cache(Handle)


def matmul(a: Any, b: Any, out: Any = None, *, dtype: object = None, **options: Any) -> Any:
    """`numpy.matmul`, on arrays of any library. `options` are `Handle.gemm`'s, for a floating result."""
    if isinstance(dtype, str | type) and dtype != "f16":  # which to NumPy is a float of 16 bytes
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            dtype = np.dtype(dtype).name
    if (torch := sys.modules.get("torch")) and isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        import hilt.torch.functions as functions

        if out is None and (result := functions.floating_matmul(a, b, dtype, options)) is not None:
            return result
    (a, first), (b, second) = _described(a, "a"), _described(b, "b")
    result = result_of(first.dtype, second.dtype, None if dtype is None else type_name(dtype))
    target = None if out is None else description_of(out, "out")
    if target and not can_cast(result, target.dtype):
        raise ArgumentError(f"the product is {result}, and out is {target.dtype}, which is of a narrower kind")
    is_long = (1, *first.shape)[-1] >= 2**32
    left = input_type(first.dtype, second.dtype, result, is_long)
    right = input_type(second.dtype, first.dtype, result, is_long)
    is_direct = _product_type(left, right) == result
    if options and not is_direct:
        raise ArgumentError(f"{min(options)} is for Handle.gemm or a floating result, and this one is {result}")
    gemm = default_handle(second.device if first.device is None else first.device).gemm
    a, b = a if left == first.dtype else cast(a, left), b if right == second.dtype else cast(b, right)
    if is_direct and (target is None or target.dtype == result):
        return _as_numpy_gives(gemm(a, b, out=out, **options), out)
    product = gemm(a, b, **options)
    product = product if is_direct else cast(product, result)
    return _as_numpy_gives(product if target is None else cast(product, target.dtype, out), out)


def _described(x: Any, role: str) -> tuple[Any, Any]:
    if isinstance(x, list | tuple):
        try:
            x = np.asarray(x)
        except ValueError as error:
            raise ArgumentError(f"{role} is no array: {error}") from None
    return x, description_of(x, role)


@functools.cache
def _product_type(a: TypeName, b: TypeName) -> TypeName:
    return b if is_complex(b) else a if is_complex(a) else output_types(a, b)[0]


def _as_numpy_gives(result: Any, out: Any) -> Any:
    """A number in place of a NumPy array of no axes."""
    return result[()] if out is None and type(result) is np.ndarray and not result.ndim else result
