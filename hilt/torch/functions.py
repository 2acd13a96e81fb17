"""Calls of the operator, for users, for `hilt.matmul`, and for `Handle.gemm` when a tensor needs it."""

import inspect
from typing import Any

import torch

from hilt.errors import ArgumentError
from hilt.handles.complexes import Conjugated
from hilt.handles.handle import Handle
from hilt.handles.options import Options, clamp_bounds
from hilt.handles.promotion import input_type, result_of
from hilt.handles.request import ROLES, USUAL_ROLES
from hilt.handles.runner import Arrays
from hilt.manifest.vocabulary import FLOATS, TYPES, array_type
from hilt.torch.gradients import direct, is_plain
from hilt.torch.operator import GEMM, LOWERED, Call, lowered
lazy from hilt.handles.streams import stream_number

if HAS_SHARDING := torch.distributed.is_available():
    from hilt.torch import sharding

_NAMES = {getattr(torch, element.long_name): name for name, element in TYPES.items() if element.bits >= 8}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_ADDED, _NUMBERS = (torch.Tensor, type(None)), (int, float, complex)


def gemm(
    a: torch.Tensor,
    b: torch.Tensor,
    c: torch.Tensor | None = None,
    *,
    alpha: complex = 1,
    beta: complex = 1,
    out_dtype: object = None,
    bias: torch.Tensor | None = None,
    activation: str | None = None,
    clamp: tuple[float | None, float | None] | None = None,
    accuracy: str | None = None,
    batch_invariant: bool = False,
    split_k: int | None = None,
    split_k_mode: str | None = None,
    operation: str | None = None,
    handle: Handle | None = None,
) -> torch.Tensor:
    """`Handle.gemm` as a PyTorch operator, for autograd, autocast, `torch.compile` and DTensor.

    Without an `accuracy`, f32 follows PyTorch's own setting for TF32.
    """
    if not (
        isinstance(a, torch.Tensor)
        and isinstance(b, torch.Tensor)
        and isinstance(c, _ADDED)
        and isinstance(bias, _ADDED)
    ):
        raise ArgumentError("a, b, c and bias must be tensors, where hilt is an operator or computes a gradient")
    if not (isinstance(alpha, _NUMBERS) and isinstance(beta, _NUMBERS)):
        raise ArgumentError("alpha and beta must be Python numbers, where hilt is an operator or computes a gradient")
    if c is None and beta not in (0, 1):
        raise ArgumentError("beta is given without c")
    low, high = (None, None) if clamp is None else clamp_bounds(clamp)
    dtype = out_dtype if out_dtype is None or out_dtype in _NAMES else _DTYPES[array_type(out_dtype, "out_dtype")]
    options = (dtype, activation, low, high, accuracy, batch_invariant, split_k, split_k_mode, operation)
    call = Call(a, b, 0 if handle is None else handle.number, c, bias, alpha, beta, *options)
    if is_plain(call):
        return direct(lowered(call, torch.get_autocast_dtype("cuda")) if torch.is_autocast_enabled("cuda") else call)
    if HAS_SHARDING and sharding.needs_reduction_first(call):
        return sharding.reduced_then_finished(call)
    return GEMM(*call)


_KEYWORDS = tuple(inspect.signature(gemm).parameters)


def floating_matmul(a: torch.Tensor, b: torch.Tensor, dtype: object, options: dict[str, Any]) -> torch.Tensor | None:
    """With NumPy's promotion, or autocast's. None if the result or an option is not for the operator."""
    if any(keyword not in _KEYWORDS for keyword in options):
        return None
    if dtype is None and (
        (a.dtype == b.dtype and _NAMES.get(a.dtype) in FLOATS)
        or (a.dtype in LOWERED and b.dtype in LOWERED and torch.is_autocast_enabled(a.device.type))
    ):
        return gemm(a, b, **options)
    if (types := _promoted(a.dtype, b.dtype, dtype)) is None:
        return None
    with torch.autocast(a.device.type, enabled=False):
        return gemm(a.to(types[0]), b.to(types[1]), **options)


@torch.compiler.assume_constant_result
def _promoted(a: torch.dtype, b: torch.dtype, wanted: object) -> tuple[torch.dtype, torch.dtype] | None:
    first, second = array_type(a, "a"), array_type(b, "b")
    result = result_of(first, second, None if wanted is None else array_type(wanted))
    if result not in FLOATS:
        return None
    return _DTYPES[input_type(first, second, result)], _DTYPES[input_type(second, first, result)]


def for_handle(handle: Handle, arrays: Arrays, options: Options, stream: Any) -> torch.Tensor:
    """A call of `Handle.gemm`, whose types stay as they are given."""
    a, b, out, c, bias, alpha, beta = (x.array.conj() if isinstance(x, Conjugated) else x for x in arrays[:USUAL_ROLES])
    others = {"out": out, "math": options.math} | dict(zip(ROLES[USUAL_ROLES:], arrays[USUAL_ROLES:], strict=False))
    if refused := [role for role, x in others.items() if x is not None]:
        raise ArgumentError(f"a tensor needs a gradient, which hilt does not compute with {refused[0]}: detach it")
    if c is None and beta:
        raise ArgumentError("beta is given without c")
    device = a.device if isinstance(a, torch.Tensor) else torch.device("cpu")
    names_stream = stream is not None and device.type == "cuda"
    if names_stream and stream_number(stream) != torch.cuda.current_stream(device).cuda_stream:
        raise ArgumentError("a gradient is computed only on PyTorch's current stream: use torch.cuda.stream")
    keywords = options._asdict() | {"operation": getattr(options.operation, "name", options.operation)}
    del keywords["math"]
    with torch.autocast(device.type, enabled=False):
        return gemm(a, b, c, bias=bias, alpha=alpha, beta=1 if beta is None else beta, handle=handle, **keywords)
