"""The operator's derivative, in terms of itself, so that it can be differentiated again."""

from typing import Any

import torch
from torch.autograd import forward_ad

from hilt.errors import ArgumentError
from hilt.torch.epilogues import finished
from hilt.torch.operator import GEMM, LIBRARY, Call, handle_of

_BELOW_AUTOGRAD = torch._C._after_autograd_keyset


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Any, b: Any, c: Any, bias: Any, call: Call, keys: Any) -> torch.Tensor:
        result = _below_autograd(keys, call)
        context.call = call._replace(a=None, b=None, c=None, bias=None)
        context.forms = [x is not None and (x.shape, x.dtype) for x in (a, b, c, bias)]
        context.is_column_major = [x.ndim > 1 and x.stride(-1) != 1 for x in (a, b)]
        context.handle = handle_of(call) if call.handle else None  # which must outlive the graph
        # ReLU's slope shows in its result. For any other, the sums are computed again, and not kept.
        is_relu = call.activation == "relu" and not call.is_clamped
        context.recomputes = not is_relu and bool(call.activation or call.is_clamped)
        kept = (
            (a, b, c, bias) if context.recomputes else (a if b.requires_grad else None, b if a.requires_grad else None)
        )
        context.save_for_backward(*kept, *[result] * is_relu)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        (a, b, *others), call, wanted = context.saved_tensors, context.call, context.needs_input_grad
        with torch.autocast(gradient.device.type, enabled=False):
            if context.recomputes:
                call = call._replace(a=a, b=b, c=others[0], bias=others[1])
                sums = GEMM(*call._replace(activation=None, low=None, high=None, operation=None))
                (gradient,) = torch.func.vjp(lambda x: finished(x, call), sums)[1](gradient)
            elif others:
                gradient = torch.ops.aten.threshold_backward(gradient, others[0], 0)
            found = [*_of_inputs(context, gradient, a, b), None, None]
            if wanted[2]:
                found[2] = (gradient * call.beta.conjugate()).sum_to_size(context.forms[2][0])
            if wanted[3]:
                rows = gradient.reshape(-1, context.forms[3][0][0]) if len(context.forms[1][0]) == 1 else gradient
                axes = tuple(range(rows.ndim - 1))
                found[3] = rows.sum(axes, dtype=context.forms[3][1]) if axes else rows
        return (*found, None, None)


def _of_inputs(context: Any, gradient: torch.Tensor, a: Any, b: Any) -> list[Any]:
    ((a_shape, a_type), (b_shape, b_type), _, _), call = context.forms, context.call
    if gradient.dtype != a_type and not gradient.is_complex():
        gradient = gradient.to(a_type)
    if len(b_shape) == 1:
        gradient, b = gradient.unsqueeze(-1), None if b is None else b.unsqueeze(-1)
    if len(a_shape) == 1:
        gradient, a = gradient.unsqueeze(-2), None if a is None else a.unsqueeze(0)

    def product(x: torch.Tensor, y: torch.Tensor, shape: Any, dtype: torch.dtype, is_column_major: bool) -> Any:
        """In the layout of the operand that it is for, so that autograd need not copy it."""
        if is_column_major:
            x, y = y.mT, x.mT
        result = GEMM(*Call(x, y, call.handle, alpha=call.alpha.conjugate(), accuracy=call.accuracy))
        result = result.mT if is_column_major else result
        result = result.real if result.is_complex() and not dtype.is_complex else result
        return result.sum_to_size(shape)

    found = [None, None]
    if context.needs_input_grad[0]:
        found[0] = product(gradient, b.mH, a_shape, a_type, context.is_column_major[0])
    if context.needs_input_grad[1]:
        if len(b_shape) <= 2:  # the batch shares B, so it joins the sum
            a, gradient = a.flatten(0, -2), gradient.flatten(0, -2)
        shape = b_shape if len(b_shape) > 1 else (*b_shape, 1)
        found[1] = product(a.mH, gradient, shape, b_type, context.is_column_major[1]).reshape(b_shape)
    return found


def _below_autograd(keys: Any, call: Call) -> torch.Tensor:
    with torch._C._AutoDispatchBelowAutograd():
        return GEMM.redispatch(keys & _BELOW_AUTOGRAD, *call)


def _with_autograd(keys: Any, *arguments: Any) -> torch.Tensor:
    """`torch.library.register_autograd` would cost three times as much, and drop a forward-mode tangent in silence."""
    call = Call(*arguments)
    tensors = (call.a, call.b, call.c, call.bias)
    given = [x for x in tensors if x is not None]
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in given):
        raise ArgumentError("a tensor needs a forward-mode gradient, which hilt does not compute")
    if not (torch.is_grad_enabled() and any(x.requires_grad for x in given)):
        return _below_autograd(keys, call)
    if call.a.element_size() == 1 or call.b.element_size() == 1:
        raise ArgumentError("a tensor needs a gradient, which hilt does not compute beside 8-bit types: detach it")
    return _Gemm.apply(*tensors, call, keys)


LIBRARY.impl("gemm", _with_autograd, "Autograd", with_keyset=True)
