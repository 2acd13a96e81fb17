"""Registers `torch.ops.hilt.gemm`: its kernel, its shapes, and its behaviour under autocast."""

from typing import Any, NamedTuple

import torch

from hilt.errors import ArgumentError
from hilt.handles.defaults import default_handle
from hilt.handles.handle import HANDLES, Handle

LIBRARY = torch.library.Library("hilt", "DEF")
# DTensor's cache of rules looks only at arguments from the first integer on, so that comes before the optional ones.
LIBRARY.define(
    "gemm(Tensor a, Tensor b, int handle=0, Tensor? c=None, Tensor? bias=None, Scalar alpha=1, Scalar beta=1,"
    " ScalarType? out_dtype=None, str? activation=None, float? low=None, float? high=None, str? accuracy=None,"
    " bool batch_invariant=False, int? split_k=None, str? split_k_mode=None, str? operation=None) -> Tensor",
    tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag),
)
GEMM = torch.ops.hilt.gemm.default
LOWERED = (torch.float32, torch.float16, torch.bfloat16)  # by autocast


class Call(NamedTuple):
    """The operator's arguments. The dispatcher leaves out the last ones where they have their defaults."""

    a: Any
    b: Any
    handle: int = 0  # the default one
    c: Any = None
    bias: Any = None
    alpha: complex = 1
    beta: complex = 1
    out_dtype: Any = None
    activation: str | None = None
    low: float | None = None
    high: float | None = None
    accuracy: str | None = None  # PyTorch's own setting
    batch_invariant: bool = False
    split_k: int | None = None
    split_k_mode: str | None = None
    operation: str | None = None

    @property
    def is_clamped(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def is_linear(self) -> bool:
        """Then sums of its results are the results of sums."""
        return self.c is None and self.bias is None and self.activation is None and not self.is_clamped


def handle_of(call: Call) -> Handle:
    if call.handle and call.handle not in HANDLES:
        raise ArgumentError("the handle of a compiled product has been deleted: keep it while the program is used")
    return HANDLES[call.handle] if call.handle else default_handle(call.a.get_device() if call.a.is_cuda else None)


def usual_accuracy(dtype: torch.dtype) -> str:
    """What PyTorch's own products are set to."""
    is_single = dtype is torch.float32 or dtype is torch.complex64
    return "tf32" if is_single and torch.backends.cuda.matmul.fp32_precision == "tf32" else "full"


def multiply(call: Call) -> torch.Tensor:
    """No tensor may need a gradient."""
    a, b, _, c, bias, alpha, beta, out_dtype, activation, low, high, accuracy, invariant, split, mode, name = call
    handle, options = handle_of(call), dict[str, Any]()
    _check_devices(call)
    if alpha != 1 or (c is not None and beta != 1):  # without them, a call takes the shortcut
        options |= {"alpha": alpha, "beta": None if c is None else beta}
    if handle.stream is not None and a.is_cuda:
        options["stream"] = torch.cuda.current_stream(a.device)
    return handle.gemm(
        a,
        b,
        c,
        bias=bias,
        out_dtype=out_dtype,
        activation=activation,
        clamp=None if low is high is None else (low, high),
        accuracy=accuracy or usual_accuracy(a.dtype),
        batch_invariant=invariant,
        split_k=split,
        split_k_mode=mode,
        operation=name,
        **options,
    )


def _kernel(*arguments: Any) -> torch.Tensor:
    if not torch.is_grad_enabled():
        return multiply(Call(*arguments))
    with torch.no_grad():  # autograd has had its turn
        return multiply(Call(*arguments))


def _check_devices(call: Call) -> None:
    a, b, _, c, bias = call[:5]
    if (
        b.device != (own := a.device)
        or (c is not None and c.device != own)
        or (bias is not None and bias.device != own)
    ):
        places = ", ".join(f"{name} on {x.device}" for name, x in call._asdict().items() if torch.is_tensor(x))
        raise ArgumentError(f"the tensors must be on one device, and there are {places}")


def _fake(*arguments: Any) -> torch.Tensor:
    a, b = (call := Call(*arguments))[:2]
    _check_devices(call)
    torch._check(a.ndim > 0 and b.ndim > 0, lambda: "a and b each need at least one axis")
    torch._check(a.shape[-1] == b.shape[-2:][0], lambda: f"a is {a.shape} and b is {b.shape}: the inner sizes differ")
    shape = (
        *torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]),
        *a.shape[-2:-1],
        *(b.shape[-1:] if b.ndim > 1 else ()),
    )
    return a.new_empty(shape, dtype=call.out_dtype or _result_type(a.dtype, b.dtype))


def _result_type(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    if not (a.is_floating_point or a.is_complex):
        return torch.int64 if a == torch.int64 else torch.int32
    return torch.bfloat16 if a.itemsize == 1 else b if b.is_complex else a


def lowered(call: Call, dtype: torch.dtype) -> Call:
    """As autocast has it. C and the bias may stay in f32, in which they are added anyway."""
    a, b, handle, c, bias = call[:5]
    if a.dtype not in LOWERED or b.dtype not in LOWERED:
        return call
    c, bias = (x.to(dtype) if x is not None and x.dtype in LOWERED[1:] else x for x in (c, bias))
    return Call(a.to(dtype), b.to(dtype), handle, c, bias, *call[5:])


def _under_autocast(device: str) -> Any:
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, f"Autocast{device.upper()}"))

    def kernel(*arguments: Any) -> torch.Tensor:
        with torch._C._ExcludeDispatchKeyGuard(keys):
            return GEMM(*lowered(Call(*arguments), torch.get_autocast_dtype(device)))

    return kernel


for _device in ("cpu", "cuda"):
    LIBRARY.impl("gemm", _kernel, _device.upper())
    LIBRARY.impl("gemm", _under_autocast(_device), f"Autocast{_device.upper()}")
torch.library.register_fake(GEMM, _fake, lib=LIBRARY)
