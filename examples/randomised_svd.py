"""A randomised SVD of a NumPy f32 matrix, with `numpy.matmul` and with `hilt.matmul` in its place."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from comparing import check, is_small, race

import hilt

Matmul = Callable[[Any, Any], Any]

SPARE_COLUMNS, POWER_STEPS = 32, 3


def orthonormal(y: Any, matmul: Matmul) -> Any:
    """By Cholesky's QR, which is all products. Forming y.T @ y squares the condition, so that is in f64."""
    y = np.asarray(y, np.float64)
    return np.asarray(matmul(y, np.linalg.inv(np.linalg.cholesky(matmul(y.T, y))).T), np.float32)


def svd(a: Any, rank: int, matmul: Matmul) -> tuple[Any, Any, Any]:
    probes = np.random.default_rng(1).standard_normal((a.shape[1], rank + SPARE_COLUMNS), np.float32)
    q = orthonormal(matmul(a, probes), matmul)
    for _ in range(POWER_STEPS):
        q = orthonormal(matmul(a, orthonormal(matmul(a.T, q), matmul)), matmul)
    b = np.asarray(matmul(q.T, a), np.float64)
    squares, turn = (x[..., ::-1][..., :rank] for x in np.linalg.eigh(matmul(b, b.T)))
    values = np.sqrt(squares)
    return matmul(q, turn.astype(np.float32)), values, matmul((turn / values).T, b)


def main() -> None:
    small = is_small(__doc__)
    rows, columns, rank = (300, 200, 8) if small else (32768, 16384, 512)
    random = np.random.default_rng(0)
    left, right = (random.standard_normal((size, 2 * rank + SPARE_COLUMNS), np.float32) for size in (rows, columns))
    a = left * np.geomspace(1, 0.01, left.shape[1], dtype=np.float32) @ right.T

    programs: dict[str, Callable[[], Any]] = {
        "NumPy": functools.partial(svd, a, rank, np.matmul),
        "hilt": functools.partial(svd, a, rank, hilt.matmul),
        "hilt with A on the device": lambda: svd(hilt.default_handle().to_device(a), rank, hilt.matmul),
    }
    expected, sample = programs["NumPy"](), slice(0, None, 37)
    approximation = expected[0][sample] * expected[1] @ expected[2]
    for name in list(programs)[1:]:
        u, values, vt = programs[name]()
        print(f"{name}, largest differences from NumPy, as shares:")
        check("a singular value", np.abs(values / expected[1] - 1).max(), 1e-5)
        check("U S Vt", np.abs(u[sample] * values @ vt - approximation).max() / np.abs(approximation).max(), 1e-3)
    race(f"Rank {rank} of {rows} x {columns}", programs, 1)


if __name__ == "__main__":
    main()
