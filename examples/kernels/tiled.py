"""D = A @ B in Triton, for a row-major A and D, and a B in either layout."""

import triton
import triton.language as tl


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    d: tl.tensor,
    m: tl.int32,
    n: tl.int32,
    k: tl.int32,
    lda: tl.int64,
    b_row_stride: tl.int64,
    b_column_stride: tl.int64,
    ldd: tl.int64,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)[None, :]
    sums = tl.zeros((TILE_M, TILE_N), tl.float32)
    for start in range(0, k, TILE_K):
        depth = start + tl.arange(0, TILE_K)
        left = tl.load(a + rows * lda + depth[None, :], (rows < m) & (depth[None, :] < k), 0.0)
        places = depth[:, None] * b_row_stride + columns * b_column_stride
        right = tl.load(b + places, (depth[:, None] < k) & (columns < n), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(d + rows * ldd + columns, sums.to(d.dtype.element_ty), (rows < m) & (columns < n))
