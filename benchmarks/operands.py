"""A case's random operands, and the check of a result against float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import hilt
from benchmarks.cases import GROUP, Case
from hilt.library.timer import sets_to_rotate
from hilt.manifest.vocabulary import FLOAT8, PACKED, TYPES, integer_range, output_types


class Operands(NamedTuple):
    a: Any
    b: Any
    d: torch.Tensor
    others: dict[str, Any]  # by `gemm`'s names
    wide_b: torch.Tensor | None  # quantised weights in A's type, for the peer


def _torch_type(name: str) -> torch.dtype:
    return getattr(torch, TYPES[name].long_name)  # type: ignore[index]


def _matrix(name: Any, batch: tuple[int, ...], rows: int, columns: int, order: str = "r") -> Any:
    shape = (*batch, rows, columns) if order == "r" else (*batch, columns, rows)
    if name in PACKED:
        data = _matrix("u8", batch, shape[-2], TYPES[name].bytes_of(shape[-1]))
        return hilt.Packed(data, name, shape) if order == "r" else hilt.Packed(data, name, shape).T
    if TYPES[name].digits:
        drawn = torch.randn(shape, dtype=_torch_type("bf16" if name in FLOAT8 else name), device="cuda")
    else:
        drawn = torch.randint(
            integer_range(name)[0], integer_range(name)[1] + 1, shape, dtype=_torch_type(name), device="cuda"
        )
    return drawn.to(_torch_type(name)) if order == "r" else drawn.to(_torch_type(name)).mT


def _scales(case: Case) -> dict[str, torch.Tensor]:
    m, n, blocks = case.m, case.n, -(-case.k // GROUP)
    if case.option == "w4":
        return {"scale_b": (torch.rand(blocks, n, device="cuda") / 4 + 0.1).to(_torch_type(case.dtype))}
    shapes = {"rowwise": ((m, 1), (1, n)), "blocks": ((m, blocks), (blocks, -(-n // GROUP)))}.get(case.option, ((), ()))
    drawn = (torch.rand(shape, device="cuda") / 2 + 0.5 for shape in shapes)
    return dict(zip(("scale_a", "scale_b"), drawn, strict=True)) if case.dtype in FLOAT8 else {}


def _one_set(case: Case) -> Operands:
    batch, output = (case.batch,) * (case.batch > 1), output_types(case.dtype, case.b_dtype)[0]
    of_a, others = () if case.is_grouped else batch, _scales(case)
    if case.is_grouped:
        ends = torch.arange(1, case.batch + 1) * case.m // case.batch
        if case.option == "grouped":
            groups = torch.randint(case.batch, (case.m,), generator=torch.Generator().manual_seed(0))
            ends = groups.bincount(minlength=case.batch).cumsum(0)
        others["offsets"] = ends.int().cuda()
    if case.option == "add":
        others["c"] = _matrix(output, batch, case.m, case.n)
    if "bias" in case.option:
        others["bias"] = _matrix(output, (), 1, case.n)[0]
    a = _matrix(case.dtype, of_a, case.m, case.k, case.layout[0])
    b = _matrix(case.b_dtype, batch, case.k, case.n, case.layout[1])
    d = torch.empty((*of_a, case.m, case.n), dtype=_torch_type(output), device="cuda")
    wide_b = _matrix(case.dtype, batch, case.k, case.n, case.layout[1]) if case.option == "w4" else None
    return Operands(a, b, d, others, wide_b)


def make_operands(case: Case) -> list[Operands]:
    return [_one_set(case) for _ in range(sets_to_rotate(case.bytes))]


def _exact(x: Any, scale: torch.Tensor | None, wide: torch.dtype) -> torch.Tensor:
    values = (hilt.unpack(x) if isinstance(x, hilt.Packed) else x).to(wide)
    if scale is None:
        return values
    for axis in range(-scale.ndim, 0):
        if scale.shape[axis] not in (1, values.shape[axis]):
            scale = scale.repeat_interleave(GROUP, axis).narrow(axis, 0, values.shape[axis])
    return values * scale


def verify(case: Case, contenders: dict[str, Callable[[Operands], object]], x: Operands) -> None:
    """Every element."""
    wide = torch.promote_types(x.d.dtype, torch.float64)
    a, b = _exact(x.a, x.others.get("scale_a"), wide), _exact(x.b, x.others.get("scale_b"), wide)
    if case.is_grouped:
        expected = torch.cat(list(map(torch.matmul, a.tensor_split(x.others["offsets"][:-1].tolist()), b, strict=True)))
    else:
        expected = a @ b if case.option != "xor" else a.sum(1, keepdim=True) + b.sum(0) - 2 * (a @ b)
    for added in (x.others.get("c"), x.others.get("bias")):
        expected += 0 if added is None else added.to(wide)
    if case.option in ("bias_gelu", "bias_relu"):
        gelu = case.option == "bias_gelu"
        expected = torch.nn.functional.gelu(expected, approximate="tanh") if gelu else expected.relu()
    bound = _bound(case, expected)
    for name, contender in contenders.items():
        x.d.view(torch.uint8).fill_(255)
        contender(x)
        if not ((x.d - expected).abs() <= bound).all():
            raise ArithmeticError(f"{name} is wrong on {case}")


def _bound(case: Case, expected: torch.Tensor) -> Any:
    output = TYPES[output_types(case.dtype, case.b_dtype)[0]]
    if not output.digits:
        return 0
    # On normal data, k roundings of sums near sqrt(k) come to about k units, and truncation to k^1.5 / 16.
    summing = (64 * (case.k + 8) + case.k**1.5) * 2.0 ** -TYPES[output.accumulator].digits
    kept = {"tf32": 11, "w4": output.digits}.get(case.option)  # the bits to which an input may be rounded
    if case.dtype in FLOAT8:  # the tensor cores keep 14 bits of a sum
        summing += (case.k**1.5 / 16 if case.option == "fast" else 32 * case.k**0.5) * 2.0**-13
    return expected.abs() * 2.0**-output.digits + summing + (8 * (case.k**0.5 + 8) * 2.0**-kept if kept else 0)
