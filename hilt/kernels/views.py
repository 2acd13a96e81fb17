"""Addressing for the manifest's `a.view`, `b.view` and `d.view`, all in 64 bits."""

import triton
import triton.language as tl


@triton.jit
def tile_of_block(view: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The batch, rows and columns of this block's tile, under `grid: [tiles]`."""
    # The grid has under 2^31 blocks, so the divisions can be the cheap 32-bit ones.
    tiles_m = tl.cdiv(view.rows, TILE_M).to(tl.int32)
    tiles_n = tl.cdiv(view.columns, TILE_N).to(tl.int32)
    tile_row = tl.program_id(0) // tiles_n
    rows = (tile_row % tiles_m).to(tl.int64) * TILE_M + tl.arange(0, TILE_M)
    columns = (tl.program_id(0) % tiles_n).to(tl.int64) * TILE_N + tl.arange(0, TILE_N)
    return (tile_row // tiles_m).to(tl.int64), rows, columns


@triton.jit
def offsets_in(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    starts = batch * view.batch_stride + rows.to(tl.int64) * view.row_stride
    return starts[:, None] + columns[None, :].to(tl.int64) * view.column_stride
