"""The end of the epilogue in PyTorch's own operations, for its derivative, and for sums that come from several GPUs."""

import functools
from typing import Any

import torch
from torch.nn import functional

from hilt.cubins.tracing import COMPARISONS, traced
from hilt.torch.operator import Call, handle_of

_ACTIVATIONS: dict[str, Any] = {
    "relu": torch.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
}
_NAMES = {"power": "pow", "rint": "round", "equal": "eq"}


def finished(x: torch.Tensor, call: Call) -> torch.Tensor:
    """Activated and clamped."""

    def apply(name: str, *given: Any) -> torch.Tensor:
        first, *others = (torch.full_like(x, y) if isinstance(y, float) else y for y in given)
        result = getattr(torch, _NAMES.get(name, name))(first != 0 if name == "where" else first, *others)
        return result.to(x.dtype) if name in COMPARISONS else result

    y = x
    if call.activation in _ACTIVATIONS:
        y = _ACTIVATIONS[call.activation](x)
    elif call.activation:
        function: Any = handle_of(call).registry.activation(call.activation)
        y = traced(function, x, apply)
    return y.clamp(call.low, call.high) if call.is_clamped else y
