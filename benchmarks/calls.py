"""Wall time on the host for one call, on the same arrays each time: at 128 cubed, and on large NumPy arrays."""

import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
lazy import cupy

import hilt

CALLS_A_ROUND = 500  # too few to fill the driver's queue
NUMPY_SIZE = 8192

Pair = tuple[Callable[[], object], Callable[[], object]]


def pairs(handle: hilt.Handle) -> Iterator[tuple[str, Pair]]:
    """Each family, with hilt's call and the peer's."""
    a, b, d = (torch.randn(128, 128, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    plan = handle.plan(a, b, out=d)
    for result in (plan(a, b, out=d).clone(), handle.gemm(a, b)):
        torch.testing.assert_close(result, (a.double() @ b.double()).bfloat16())
    yield "call-plan", (lambda: plan(a, b, out=d), lambda: torch.mm(a, b, out=d))
    yield "call-out", (lambda: handle.gemm(a, b, out=d), lambda: torch.mm(a, b, out=d))
    yield "call-new", (lambda: handle.gemm(a, b), lambda: torch.mm(a, b))
    if importlib.util.find_spec("cupy"):
        x, y, z = (cupy.random.rand(128, 128, dtype=cupy.float32) for _ in range(3))
        cupy.testing.assert_allclose(handle.gemm(x, y, out=z), x.astype(float) @ y.astype(float), rtol=1e-6)
        yield "call-cupy", (lambda: handle.gemm(x, y, out=z), lambda: cupy.matmul(x, y, out=z))


def numpy_pair(handle: hilt.Handle) -> Pair:
    a, b = np.random.default_rng(0).standard_normal((2, NUMPY_SIZE, NUMPY_SIZE), np.float32)
    expected = cupy.asarray(a, float) @ cupy.asarray(b, float)
    np.testing.assert_allclose(handle.gemm(a, b), expected.get(), atol=1e-3)
    return lambda: handle.gemm(a, b), lambda: (cupy.asarray(a) @ cupy.asarray(b)).get()


def measure(pair: Pair, rounds: int, calls: int = CALLS_A_ROUND) -> list[float]:
    """The median microseconds of each side, with the wait for the last call counted."""
    samples: tuple[list[float], ...] = ([], [])
    for _ in range(rounds + 1):
        for call, times in zip(pair, samples, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                call()
            torch.cuda.synchronize()
            times.append((time.perf_counter() - start) * 1e6 / calls)
    return [statistics.median(times[1:]) for times in samples]
