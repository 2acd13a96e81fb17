"""The pack step for any type and any layout. It rounds to another type only if that is an integer of up to 8 bits.

The manifest's `X.blocks` has two strides for each axis: one between blocks of it, and one inside them.
"""

import triton
import triton.language as tl

from hilt.kernels.elements import (
    C64,
    F64,
    S64,
    decoded,
    extended,
    load_bits,
    rounded_to_integer,
    saturated,
    store_bits,
    width_of,
)
from hilt.kernels.pack import end_step, start_step
from hilt.kernels.views import corner_of_block


@triton.jit
def _along(lines: tl.tensor, block: tl.tensor, stride: tl.tensor, inner: tl.tensor) -> tl.tensor:
    offsets = lines * stride
    if block > 1:  # only then is a division paid for
        offsets = lines // block * stride + lines % block * inner
    return offsets


@triton.jit
def places_in(view: tl.tuple, batch: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tuple:
    """The offsets in elements, and which of them lie inside."""
    down = _along(rows, view.row_block, view.row_stride, view.row_inner)
    across = _along(columns, view.column_block, view.column_stride, view.column_inner)
    inside = (rows < view.rows)[:, None] & (columns < view.columns)[None, :]
    return (batch * view.batch_stride + down)[:, None] + across[None, :], inside


@triton.jit
def store_packed(d: tl.tuple, corner: tl.tuple, bits: tl.tensor, WIDTH: tl.constexpr) -> None:
    """Whole bytes, whose elements lie along a row. Bits past its end are zeros."""
    batch, top, left = corner
    shifted = bits.reshape(bits.shape[0], bits.shape[1] * WIDTH // 8, 8 // WIDTH) << WIDTH * tl.arange(0, 8 // WIDTH)
    rows, columns = top + tl.arange(0, bits.shape[0]), left + 8 // WIDTH * tl.arange(0, shifted.shape[1])
    offsets, inside = places_in(d, batch, rows, columns)
    tl.store(d.pointer + (offsets * WIDTH >> 3), tl.sum(shifted, 2).to(tl.uint8), inside)


@triton.jit
def convert(
    a: tl.tuple,
    d: tl.tuple,
    misfit: tl.tensor,
    independent: tl.int32,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    DEPENDENT: tl.constexpr,
) -> None:
    """Unless `misfit` is null, it is set where rounding changes a value."""
    if DEPENDENT:
        start_step(independent)
    batch, top, left = corner_of_block(d, tl.program_id(0), TILE_M, TILE_N)
    rows, columns = top + tl.arange(0, TILE_M), left + tl.arange(0, TILE_N)
    source, known = places_in(a, batch, rows, columns)
    is_long = (a.type_code == F64) | (a.type_code == C64) | (a.type_code == S64)
    longs = tl.load(a.pointer.to(tl.pointer_type(tl.int64)) + source, known & is_long, 0)
    bits = load_bits(a.pointer, a.type_code, source, known & ~is_long, True)
    if a.type_code != d.type_code:
        if is_long:
            x = tl.where(a.type_code == F64, longs.to(tl.float64, bitcast=True), longs.to(tl.float64))
        else:
            x = decoded(bits, a.type_code, tl.float64)
        bits = saturated(rounded_to_integer(x), d.type_code)
        if misfit.to(tl.int64) != 0:
            tl.store(misfit + 0 * bits, 1.0, extended(bits, d.type_code).to(tl.float64) != x)

    width = width_of(d.type_code)
    shares_bytes = tl.where(d.column_block > 1, d.column_inner, d.column_stride) == 1
    if shares_bytes & (width == 4):
        store_packed(d, (batch, top, left), bits, 4)
    elif shares_bytes & (width == 1):
        store_packed(d, (batch, top, left), bits, 1)
    else:
        target, inside = places_in(d, batch, rows, columns)
        if is_long & (a.type_code == d.type_code):
            tl.store(d.pointer.to(tl.pointer_type(tl.int64)) + target, longs, inside)
        else:
            store_bits(d.pointer, d.type_code, tl.where(width < 8, target * width >> 3, target), bits, inside)
    if DEPENDENT:
        end_step(independent)
