"""The operator's derivative, in terms of itself, so that it can be differentiated again.

Each pass through the dispatcher costs more than a launch. So plain calls come here directly, and do the same.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from hilt.errors import ArgumentError
from hilt.torch.epilogues import finished
from hilt.torch.operator import GEMM, LIBRARY, Call, handle_of, multiply

Kernel = Callable[[Call], torch.Tensor]

_PLAIN = (torch.Tensor, torch.nn.Parameter)


def is_plain(call: Call) -> bool:
    """Whether nothing but autocast and autograd stands between it and the kernel."""
    if torch.compiler.is_compiling():
        return False
    a, b, _, c, bias = call[:5]
    return (
        (type(a) in _PLAIN and type(b) in _PLAIN and a.is_cuda)
        and (c is None or type(c) in _PLAIN)
        and (bias is None or type(bias) in _PLAIN)
        and forward_ad._current_level < 0
        and not (torch._C._len_torch_dispatch_stack() or torch._C._is_torch_function_mode_enabled())
        and not (torch._C._are_functorch_transforms_active() or torch._C._is_tracing())
    )


def direct(call: Call, kernel: Kernel = multiply) -> torch.Tensor:
    a, b, _, c, bias = call[:5]
    if not (torch.is_grad_enabled() and torch._C._any_requires_grad(a, b, c, bias)):
        return kernel(call)
    if a.element_size() == 1 or b.element_size() == 1:
        raise ArgumentError("a tensor needs a gradient, which hilt does not compute beside 8-bit types: detach it")
    return _Gemm.apply(a, b, c, bias, call, kernel)


def _product(call: Call) -> torch.Tensor:
    if is_plain(call):
        return direct(call)
    with torch.autocast(call.a.device.type, enabled=False):
        return GEMM(*call)


class _Gemm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, a: Any, b: Any, c: Any, bias: Any, call: Call, kernel: Kernel) -> torch.Tensor:
        result = kernel(call)
        context.call = Call(None, None, call.handle, None, None, *call[5:])
        context.handle = call.handle and handle_of(call)  # which must outlive the graph
        context.inputs = [(x.shape, x.dtype, x.ndim > 1 and x.stride(-1) != 1) for x in (a, b)]
        context.added = (c is not None and c.shape, bias is not None and bias.dtype)
        # ReLU's slope shows in its result. For any other, the sums are computed again, and not kept.
        is_relu = call.activation == "relu" and not call.is_clamped
        if (call.activation or call.is_clamped) and not is_relu:
            context.save_for_backward(a, b, c, bias)
        else:
            context.save_for_backward(
                a if b.requires_grad else None, b if a.requires_grad else None, *[result] * is_relu
            )
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
        (a, b, *others), call, wanted = context.saved_tensors, context.call, context.needs_input_grad
        if len(others) == 2:
            call = call._replace(a=a, b=b, c=others[0], bias=others[1])
            sums = _product(call._replace(activation=None, low=None, high=None, operation=None))
            (gradient,) = torch.func.vjp(lambda x: finished(x, call), sums)[1](gradient)
        elif others:
            gradient = torch.ops.aten.threshold_backward(gradient, others[0], 0)
        (c_shape, bias_type), (a_form, b_form), of_c, of_bias = context.added, context.inputs, None, None
        if wanted[2]:
            of_c = (gradient * call.beta.conjugate()).sum_to_size(c_shape)

        # From here on, all three are matrices.
        if len(b_form[0]) == 1:
            gradient, b = gradient.unsqueeze(-1), None if b is None else b.unsqueeze(-1)
        if len(a_form[0]) == 1:
            gradient, a = gradient.unsqueeze(-2), None if a is None else a.unsqueeze(0)
        if wanted[3]:
            of_bias = gradient.sum(tuple(range(gradient.ndim - 1)), dtype=bias_type)
        if gradient.dtype != a_form[1] and not gradient.is_complex():
            gradient = gradient.to(a_form[1])
        of_a = _gradient_of(a_form, gradient, b.mH, call) if wanted[0] else None
        if wanted[1] and gradient.ndim > 2 >= len(b_form[0]) and _can_fold(a) and _can_fold(gradient):
            a, gradient = a.flatten(0, -2), gradient.flatten(0, -2)  # the batch shares B, so it joins the sum
        of_b = _gradient_of(b_form, a.mH, gradient, call, is_b=True) if wanted[1] else None
        return of_a, of_b, of_c, of_bias, None, None


def _can_fold(x: torch.Tensor) -> bool:
    """A DTensor cannot join an axis that is cut to one before it, nor one that is cut unevenly to any."""
    if not hasattr(x, "placements"):
        return True
    axes = [place.dim for place in x.placements if place.is_shard()]
    return set(axes) <= {0, x.ndim - 1} and (0 not in axes or len(x) % x.device_mesh.size() == 0)


def _gradient_of(form: Any, x: torch.Tensor, y: torch.Tensor, call: Call, is_b: bool = False) -> torch.Tensor:
    """x @ y, in the shape of an input, and in its layout, so that autograd need not copy it."""
    (shape, dtype, is_column_major), alpha = form, call.alpha.conjugate()
    if is_column_major:
        result = _product(Call(y.mT, x.mT, call.handle, alpha=alpha, accuracy=call.accuracy)).mT
    else:
        result = _product(Call(x, y, call.handle, alpha=alpha, accuracy=call.accuracy))
    result = result.real if result.is_complex() and not dtype.is_complex else result
    result = result.squeeze(-1) if is_b and len(shape) == 1 else result
    return result if result.shape == shape else result.sum_to_size(shape)


def _with_autograd(keys: Any, *arguments: Any) -> torch.Tensor:
    """`torch.library.register_autograd` would drop a forward-mode tangent in silence."""

    def kernel(call: Call) -> torch.Tensor:
        with torch._C._AutoDispatchBelowAutograd():
            return GEMM.redispatch(keys & torch._C._after_autograd_keyset, *call)

    tensors = (x for x in arguments[:5] if isinstance(x, torch.Tensor))
    if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise ArgumentError("a tensor needs a forward-mode gradient, which hilt does not compute")
    return direct(Call(*arguments), kernel)


LIBRARY.impl("gemm", _with_autograd, "Autograd", with_keyset=True)
