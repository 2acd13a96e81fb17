"""The general kernel: any strides, 64-bit sizes, no workspace, and nothing newer than sm_70."""

import triton
import triton.language as tl

from hilt.kernels.scaling import write_tile
from hilt.kernels.views import distance, pointers_in, signed, tile_of_block


@triton.jit
def general(
    a: tl.tuple,
    b: tl.tuple,
    d: tl.tuple,
    k: tl.int64,
    shift: tl.int64,
    epilogue: tl.tuple,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    OPCODE: tl.constexpr,
) -> None:
    batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
    depth = tl.arange(0, TILE_K)
    narrow: tl.constexpr = a.pointer.dtype.element_ty
    first = batch * shift
    stop = tl.minimum(first + k, a.columns)
    a_pointers = pointers_in(a, narrow, batch, rows[:, None], depth[None, :]) + distance(a, 0, first)
    b_pointers = pointers_in(b, narrow, batch, depth[:, None], columns[None, :]) + distance(b, first, 0)
    wide: tl.constexpr = epilogue.alpha.dtype

    total = tl.zeros((TILE_M, TILE_N), wide)
    lost = tl.zeros((TILE_M, TILE_N), wide)
    for start in range(first, stop, TILE_K):
        inside = depth < tl.minimum(stop - start, TILE_K).to(tl.int32)
        left = tl.load(a_pointers, (rows < d.rows)[:, None] & inside[None, :], 0.0)
        right = tl.load(b_pointers, inside[:, None] & (columns < d.columns)[None, :], 0.0)
        left, right = signed(a, left, rows[:, None], depth[None, :]), signed(b, right, depth[:, None], columns[None, :])
        if OPCODE == "tensor_op":
            total = tl.dot(left, right, total, out_dtype=wide)
        elif left.dtype == tl.float32:
            # Kahan's sum over the steps, so that the error does not grow with k.
            part = tl.dot(left, right, lost, input_precision="ieee")
            larger = total + part
            lost = tl.where(tl.abs(larger) < float("inf"), part - (larger - total), 0.0)
            total = larger
        else:
            total = tl.dot(left.to(wide), right.to(wide), total, input_precision="ieee", out_dtype=wide)
        a_pointers += distance(a, 0, TILE_K)
        b_pointers += distance(b, TILE_K, 0)
    write_tile(total, epilogue, d, batch, rows, columns)
