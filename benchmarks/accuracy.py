"""The error of f32 products against float64, for hilt and for cuBLAS's SGEMM: `python -m benchmarks.accuracy`."""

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


def errors(handle: hilt.Handle, kind: str, k: int, operation: str | None = None) -> list[tuple[float, float]]:
    """For hilt, then SGEMM: the normwise error, and the largest error over |A| @ |B|."""
    torch.manual_seed(k)
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = INPUTS[kind](2048 if k < 100_000 else 1024, k)
    exact, scale = a.double() @ b.double(), a.double().abs_() @ b.double().abs_()
    differences = [(result - exact).abs() for result in (handle.gemm(a, b, operation=operation), a @ b)]
    return [(float(x.norm() / exact.norm()), float((x / scale.clamp_min(2.0**-1000)).max())) for x in differences]


def main() -> None:
    handle = hilt.Handle(device=0)
    print(f"{'inputs':16}{'k':>8}{'normwise':>10}{'SGEMM':>9}{'largest':>10}{'SGEMM':>9}  operation")
    for kind in INPUTS:
        for k in DEPTHS:
            ours, peer = errors(handle, kind, k)
            name = handle.last_operation.name if handle.last_operation else ""
            print(f"{kind:16}{k:8}{ours[0]:10.1e}{peer[0]:9.1e}{ours[1]:10.1e}{peer[1]:9.1e}  {name}")


if __name__ == "__main__":
    main()
