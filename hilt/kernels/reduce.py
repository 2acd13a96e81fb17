"""The reduce step: adds the batches of A, which are products over slices of K, and runs the epilogue on their sum."""

import triton
import triton.language as tl

from hilt.kernels.pack import start_step
from hilt.kernels.scaling import is_scaled, is_usual, write_tile
from hilt.kernels.views import pointers_in, store_tile, tile_of_block


@triton.jit
def reduce(
    a: tl.tuple,
    d: tl.tuple,
    slices: tl.int32,
    epilogue: tl.tuple,  # or None
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    """`TILE_K` running sums take the slices in turn, and are then added as a tree."""
    if DEPENDENT:
        start_step(0)
    batch, rows, columns = tile_of_block(d, TILE_M, TILE_N)
    lanes = tl.arange(0, TILE_K)[:, None, None]
    pointers = pointers_in(a, a.pointer.dtype.element_ty, lanes, rows[None, :, None], columns[None, None, :])
    inside = (rows < d.rows)[None, :, None] & (columns < d.columns)[None, None, :]
    INTEGERS: tl.constexpr = a.pointer.dtype.element_ty.is_int()
    sums = tl.zeros((TILE_K, TILE_M, TILE_N), a.pointer.dtype.element_ty if INTEGERS else epilogue.alpha.dtype)
    for first in tl.range(0, slices, TILE_K, loop_unroll_factor=4):
        sums += tl.load(pointers + first * a.batch_stride, inside & (first + lanes < slices), 0)
    total = tl.sum(sums, 0)
    if epilogue is None:
        store_tile(d, batch, rows, columns, total)
    elif is_scaled(epilogue.type) and is_usual(epilogue, d.type_code, INTEGERS):
        write_tile(total, epilogue, d, batch, rows, columns, USUAL=True)
    else:
        write_tile(total, epilogue, d, batch, rows, columns)
