"""The error of f32 and c64 products against float64, for hilt and for cuBLAS: `python -m benchmarks.accuracy`."""

import itertools
from collections.abc import Callable

import torch

import hilt

Pair = tuple[torch.Tensor, torch.Tensor]

DEPTHS = (1, 16, 64, 256, 1024, 4096, 65536, 1_000_000)


def normal(size: int, k: int) -> Pair:
    return torch.randn(size, k, device="cuda"), torch.randn(k, size, device="cuda")


def positive(size: int, k: int) -> Pair:
    return torch.rand(size, k, device="cuda"), torch.rand(k, size, device="cuda")


def cancelling(size: int, k: int) -> Pair:
    """The second half of each sum nearly undoes the first."""
    a, b = positive(size, k)
    half = k // 2
    a[:, k - half :], b[k - half :] = a[:, :half], b[:half] * -(1 + 2.0**-12)
    return a, b


def graded(reach: int) -> Callable[[int, int], Pair]:
    """Rows, columns and K are each scaled by powers of two from -reach to reach."""

    def draw(size: int, k: int) -> Pair:
        a, b = normal(size, k)
        rows, columns, depth = (2.0 ** torch.randint(-reach, reach + 1, (n,), device="cuda") for n in (size, size, k))
        return a * rows[:, None] * depth, b * columns / depth[:, None]

    return draw


def sparse(terms: float) -> Callable[[int, int], Pair]:
    """About so many terms of each sum are not zero."""

    def draw(size: int, k: int) -> Pair:
        a, b = positive(size, k)
        return a * (torch.rand_like(a) < terms / k), b

    return draw


def constant(size: int, k: int) -> Pair:
    """Every rounding goes the same way."""
    a, b = positive(size, 1)
    return a.repeat(1, k), b.repeat(k, 1)


INPUTS = {
    "normal": normal,
    "positive": positive,
    "cancelling": cancelling,
    "graded by 2^10": graded(10),
    "graded by 2^55": graded(55),
    "sparse, 0.3": sparse(0.3),
    "sparse, 3": sparse(3),
    "sparse, 30": sparse(30),
    "constant": constant,
}


def drawn(kind: str, k: int, is_complex: bool) -> Pair:
    """Complex inputs are the real ones times factors with random phases, so they keep their kind."""
    torch.manual_seed(k)
    a, b = INPUTS[kind]((2048 if k < 100_000 else 1024) >> is_complex, k)
    if not is_complex:
        return a, b
    if kind in ("positive", "constant"):  # both parts of each
        return tuple(torch.complex(*parts) for parts in zip((a, b), INPUTS[kind](len(a), k), strict=True))
    if kind == "cancelling":  # one phase for a whole sum
        return a * _phases(a[:, :1]), b * _phases(b[:1])
    return a * _phases(a), b * _phases(b)


def _phases(like: torch.Tensor) -> torch.Tensor:
    return torch.randn_like(like, dtype=torch.complex64).sgn_()


def errors(handle: hilt.Handle, a: torch.Tensor, b: torch.Tensor) -> dict[str, tuple[float, float]]:
    """The normwise error, and the largest error over |A| @ |B|."""
    torch.backends.cuda.matmul.allow_tf32 = False
    results = {"cuBLAS": a @ b, "fast": handle.gemm(a, b, accuracy="fast"), "full": handle.gemm(a, b)}
    wide = torch.promote_types(a.dtype, torch.float64)
    exact, scale = a.to(wide) @ b.to(wide), (a.abs().double() @ b.abs().double()).clamp_min(2.0**-1000)
    differences = {name: (result - exact).abs() for name, result in results.items()}
    return {name: (float(x.norm() / exact.norm()), float((x / scale).max())) for name, x in differences.items()}


def main() -> None:
    handle, names = hilt.Handle(device=0), ("full", "fast", "cuBLAS")
    print(f"{'':28}{'normwise':>27}{'largest':>27}")
    print(f"{'type':4}{'inputs':>16}{'k':>8}" + "".join(f"{name:>9}" for name in 2 * names) + "  operation")
    for dtype, kind, k in itertools.product(("f32", "c64"), INPUTS, DEPTHS):
        found = errors(handle, *drawn(kind, k, dtype == "c64"))
        figures = "".join(f"{found[name][measure]:9.1e}" for measure in (0, 1) for name in names)
        print(f"{dtype:4}{kind:>16}{k:8}{figures}  {handle.last_operation.name if handle.last_operation else ''}")


if __name__ == "__main__":
    main()
