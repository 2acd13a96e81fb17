"""The general kernel: any strides, 64-bit sizes, no workspace, and nothing newer than sm_70."""

import triton
import triton.language as tl

from hilt.kernels.epilogue import F32, column_bias, finish, scalars
from hilt.kernels.views import offsets_in, tile_of_block


@triton.jit
def general(
    a: tl.tuple,
    b: tl.tuple,
    d: tl.tuple,
    epilogue: tl.tuple,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    OPCODE: tl.constexpr,
) -> None:
    batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
    depth = tl.arange(0, TILE_K)
    a_pointers = a.pointer + offsets_in(a, batch, rows, depth)
    b_pointers = b.pointer + offsets_in(b, batch, depth, columns)
    wide: tl.constexpr = epilogue.alpha.dtype

    total = tl.zeros((TILE_M, TILE_N), wide)
    lost = tl.zeros((TILE_M, TILE_N), wide)
    for start in range(0, a.columns, TILE_K):
        inside = depth < tl.minimum(a.columns - start, TILE_K).to(tl.int32)
        left = tl.load(a_pointers, (rows < d.rows)[:, None] & inside[None, :], 0.0)
        right = tl.load(b_pointers, inside[:, None] & (columns < d.columns)[None, :], 0.0)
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
        a_pointers += TILE_K * a.column_stride
        b_pointers += TILE_K * b.row_stride

    alpha, beta = scalars(epilogue)
    bias = column_bias(epilogue, columns, d.columns)
    x = finish(total, epilogue, alpha, beta, bias, batch, rows, columns, d.rows, d.columns)
    offsets = offsets_in(d, batch, rows, columns)
    mask = (rows < d.rows)[:, None] & (columns < d.columns)[None, :]
    if d.pointer.dtype.element_ty.primitive_bitwidth > 16:
        tl.store(d.pointer + offsets, x, mask)
    elif d.type_code == F32:
        tl.store(d.pointer.to(tl.pointer_type(tl.float32)) + offsets, x, mask)
    else:
        tl.store(d.pointer + offsets, x.to(d.pointer.dtype.element_ty), mask)
