"""Addressing for the manifest's `X.view` and `X.planes`, all in 64 bits.

`planes` shows a complex matrix as a real one. Along a paired axis each element takes two places, real and imaginary.
With both axes paired it is the block [[re, im], [-im, re]], by which a row of pairs can be multiplied.
"""

import triton
import triton.language as tl

VIEW_FIELDS = tl.constexpr(7)  # `planes` has more


@triton.jit
def corner_of_block(view: tl.tuple, block: tl.tensor, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The batch, first row and first column of a block's tile, under `grid: [tiles]`."""
    # The grid has under 2^31 blocks, so the divisions can be the cheap 32-bit ones.
    tiles_m = tl.cdiv(view.rows, TILE_M).to(tl.int32)
    tiles_n = tl.cdiv(view.columns, TILE_N).to(tl.int32)
    tile_row = block // tiles_n
    top, left = (tile_row % tiles_m).to(tl.int64) * TILE_M, (block % tiles_n).to(tl.int64) * TILE_N
    return (tile_row // tiles_m).to(tl.int64), top, left


@triton.jit
def tile_of_block(view: tl.tuple, TILE_M: tl.constexpr, TILE_N: tl.constexpr) -> tl.tuple:
    """The batch, rows and columns."""
    batch, top, left = corner_of_block(view, tl.program_id(0), TILE_M, TILE_N)
    return batch, top + tl.arange(0, TILE_M), left + tl.arange(0, TILE_N)


@triton.jit
def pairing(view: tl.tuple) -> tl.tuple:
    """Whether its rows are paired, and its columns, as 0 or 1."""
    return (view.paired_rows, view.paired_columns) if len(view) > VIEW_FIELDS else (0, 0)


@triton.jit
def pointers_in(
    view: tl.tuple, dtype: tl.constexpr, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor
) -> tl.tensor:
    """`rows` and `columns` broadcast against each other, here and below."""
    start = view.pointer.to(tl.pointer_type(dtype))
    if len(view) > VIEW_FIELDS:
        imaginary = (rows & view.paired_rows) != (columns & view.paired_columns)
        start = tl.where(imaginary, view.imag.to(tl.pointer_type(dtype)), start)
        rows, columns = rows >> view.paired_rows, columns >> view.paired_columns
    starts = batch * view.batch_stride + rows.to(tl.int64) * view.row_stride
    return start + (starts + columns.to(tl.int64) * view.column_stride)


@triton.jit
def distance(view: tl.tuple, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """In elements, of a move by even numbers of rows and columns."""
    down, across = pairing(view)
    return (rows >> down) * view.row_stride + (columns >> across) * view.column_stride


@triton.jit
def flipped(values: tl.tensor, flips: tl.tensor) -> tl.tensor:
    """With the sign bit changed where `flips` is 1."""
    BITS: tl.constexpr = values.dtype.primitive_bitwidth
    word: tl.constexpr = tl.core.get_int_dtype(BITS, signed=False)
    return (values.to(word, bitcast=True) ^ (flips.to(word) << (BITS - 1))).to(values.dtype, bitcast=True)


@triton.jit
def signed(view: tl.tuple, values: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """What the view holds at these places, from what is stored there."""
    if len(view) > VIEW_FIELDS:
        row, column = rows.to(tl.int32) & view.paired_rows, columns.to(tl.int32) & view.paired_columns
        values = flipped(values, ((row ^ column) & view.conjugate) ^ (row & view.paired_columns & ~column))
    return values


@triton.jit
def load_tile(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    """With zeros outside the matrix."""
    # Where Triton can see no contiguous axis, it lays a warp along the last.
    TURNED: tl.constexpr = len(view) > VIEW_FIELDS and ORDER == "column"
    if TURNED:
        rows, columns = rows[None, :], columns[:, None]
    else:
        rows, columns = rows[:, None], columns[None, :]
    pointers = pointers_in(view, view.pointer.dtype.element_ty, batch, rows, columns)
    values = signed(view, tl.load(pointers, (rows < view.rows) & (columns < view.columns), 0.0), rows, columns)
    if TURNED:
        values = values.T
    return values


@triton.jit
def store_tile(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor, values: tl.tensor) -> None:
    """In the type of `values`, and only inside the matrix."""
    rows, columns = rows[:, None], columns[None, :]
    pointers = pointers_in(view, values.dtype, batch, rows, columns)
    tl.store(pointers, signed(view, values, rows, columns), (rows < view.rows) & (columns < view.columns))
