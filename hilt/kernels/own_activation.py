"""Puts a user's activation into the epilogue, in place of the built-in ones."""

from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl
from triton.language.extra.cuda import libdevice

from hilt.cubins.tracing import COMPARISONS, traced
from hilt.kernels import epilogue

_METHODS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv"}
_METHODS |= dict(zip(COMPARISONS, ("lt", "le", "gt", "ge", "eq", "ne"), strict=True))
_IN_TRITON = {"absolute": tl.abs, "exp": tl.exp}  # libdevice's exp is slower, for less than the error of its argument
_IN_LIBDEVICE = {"power": "pow", "arctan": "atan"}
_installed: list[Callable[[Any], Any]] = []


def install(function: Callable[[Any], Any]) -> None:
    """Kernels that are imported later get it as the activation 1, and none then takes that for ReLU."""
    _installed[:] = [function]
    vars(epilogue).update(activate=activate, RELU=tl.constexpr(-1))


@tl.core.builtin
def _evaluate(x: tl.tensor, _semantic: Any = None) -> tl.tensor:
    def apply(name: str, *given: Any) -> tl.tensor:
        numbers = (_semantic.scalar_constant(y, x.dtype) if isinstance(y, float) else y for y in given)
        operands = [_semantic.broadcast_impl_value(y, x)[0] for y in numbers]
        if name in _METHODS:
            return _semantic.cast(
                getattr(operands[0], f"__{_METHODS[name]}__")(operands[1], _semantic=_semantic), x.dtype
            )
        if name == "where":
            return tl.where(operands[0].__ne__(0, _semantic=_semantic), *operands[1:], _semantic=_semantic)
        if name in ("maximum", "minimum"):
            return getattr(tl, name)(*operands, tl.PropagateNan.ALL, _semantic=_semantic)
        function = _IN_TRITON.get(name) or getattr(libdevice, _IN_LIBDEVICE.get(name, name))
        return function(*operands, _semantic=_semantic)

    return traced(_installed[0], x, apply)


@triton.jit
def activate(x: tl.tensor, activation: tl.tensor) -> tl.tensor:
    if activation != 0:
        x = _evaluate(x)
    return x
