"""Addressing for the manifest's `a.view`, `b.view` and `d.view`, all in 64 bits."""

import triton
import triton.language as tl


@triton.jit
def corner_of_block(view: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The batch, first row and first column of this block's tile, under `grid: [tiles]`."""
    # The grid has under 2^31 blocks, so the divisions can be the cheap 32-bit ones.
    tiles_m = tl.cdiv(view.rows, TILE_M).to(tl.int32)
    tiles_n = tl.cdiv(view.columns, TILE_N).to(tl.int32)
    tile_row = tl.program_id(0) // tiles_n
    top, left = (tile_row % tiles_m).to(tl.int64) * TILE_M, (tl.program_id(0) % tiles_n).to(tl.int64) * TILE_N
    return (tile_row // tiles_m).to(tl.int64), top, left


@triton.jit
def tile_of_block(view: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The batch, rows and columns."""
    batch, top, left = corner_of_block(view, TILE_M, TILE_N)
    return batch, top + tl.arange(0, TILE_M), left + tl.arange(0, TILE_N)


@triton.jit
def offsets_in(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    starts = batch * view.batch_stride + rows.to(tl.int64) * view.row_stride
    return starts[:, None] + columns[None, :].to(tl.int64) * view.column_stride
