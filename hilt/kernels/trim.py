"""The pack step for rows of bits. It copies whole bytes, and clears the bits past each row's end."""

import triton
import triton.language as tl

from hilt.kernels.pack import end_step, start_step
from hilt.kernels.views import corner_of_block


@triton.jit
def bytes_in(view: tl.tuple, corner: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The addresses of a tile's bytes, and how many bits of each lie inside."""
    batch, top, left = corner
    rows, places = top + tl.arange(0, TILE_M), tl.arange(0, TILE_N // 8)
    starts = view.pointer + ((batch * view.batch_stride + rows * view.row_stride + left) >> 3)
    room = tl.where(rows < view.rows, tl.minimum(view.columns - left, TILE_N), 0).to(tl.int32)
    return starts[:, None] + places[None, :], tl.minimum(tl.maximum(room[:, None] - 8 * places[None, :], 0), 8)


@triton.jit
def trim(a: tl.tuple, d: tl.tuple, independent: tl.int32, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> None:
    start_step(independent)
    corner = corner_of_block(d, tl.program_id(0), TILE_M, TILE_N)
    source, known = bytes_in(a, corner, TILE_M, TILE_N)
    bits = tl.load(source, known > 0, 0) & ((1 << known) - 1).to(tl.uint8)
    target, wanted = bytes_in(d, corner, TILE_M, TILE_N)
    tl.store(target, bits, wanted > 0)
    end_step(independent)
