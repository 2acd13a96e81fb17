"""The operator on DTensors."""

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.experimental import register_sharding

from hilt.planner.residency import Axis, axes_of
from hilt.torch.epilogues import finished
from hilt.torch.operator import GEMM, Call

_TENSORS = ("a", "b", "c", "bias")


@register_sharding(GEMM)
def _rules(*arguments: Any) -> list[tuple[list[Any], list[Any]]]:
    """Along one axis of the mesh: whole, or cut along one axis of the product."""
    call = Call(*arguments)
    a, b = call.a.ndim, call.b.ndim
    axes = axes_of(max(a, b, 2) - 2, a > 1, b > 1)
    shapes = {name: x.shape for name in _TENSORS if (x := getattr(call, name)) is not None}
    lengths = {name: dict(zip(axes[name][::-1], shape[::-1], strict=False)) for name, shape in shapes.items()}

    def placement(name: str, axis: Axis | None) -> Any:
        """A tensor that is broadcast along the axis stays whole."""
        if axis is None or lengths[name].get(axis, 1) == 1:
            return Replicate()
        return Shard(len(shapes[name]) - 1 - axes[name][::-1].index(axis))

    outputs: dict[Axis | None, Any] = {None: Replicate()}
    outputs |= {axis: Shard(place) for place, axis in enumerate(axes["out"])}
    if call.is_linear and not call.batch_invariant:
        outputs["k"] = Partial()
    return [
        ([output], [placement(name, axis) if name in shapes else None for name in Call._fields[: len(arguments)]])
        for axis, output in outputs.items()
        if axis is None or any(own.get(axis, 1) > 1 for own in lengths.values())
    ]


def needs_reduction_first(call: Call) -> bool:
    """Whether K is cut, and the epilogue must wait for the whole sum."""
    inner = ((call.a, call.a.ndim - 1), (call.b, max(call.b.ndim - 2, 0)))
    is_cut = any(isinstance(x, DTensor) and any(place.is_shard(k) for place in x.placements) for x, k in inner)
    return is_cut and not call.is_linear and not call.batch_invariant


def reduced_then_finished(call: Call) -> torch.Tensor:
    """Partial sums travel in the accumulator's type, so that the result is still rounded once."""
    device, dtype = call.a.device.type, torch.promote_types(call.a.dtype, call.b.dtype)
    if torch.is_autocast_enabled(device) and dtype in (torch.float32, torch.float16, torch.bfloat16):
        dtype = torch.get_autocast_dtype(device)
    wide = torch.promote_types(dtype, torch.float32)
    x = GEMM(*call._replace(c=None, bias=None, out_dtype=wide, activation=None, low=None, high=None))
    x = x.redistribute(placements=[Replicate() if place.is_partial() else place for place in x.placements])
    if call.c is not None and call.beta != 0:
        x = x + call.beta * call.c.to(wide)
    if call.bias is not None:
        x = x + (call.bias if call.b.ndim > 1 else call.bias[0])
    return finished(x, call).to(call.out_dtype or dtype)
