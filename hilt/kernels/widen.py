"""The pack step that widens: 4-bit integers to s8, or weights to a 16-bit type, with their zeros and scales."""

import triton
import triton.language as tl

from hilt.kernels.elements import decoded, extended
from hilt.kernels.pack import end_step, start_step
from hilt.kernels.scaling import load_scales, scale_offsets, scale_step
from hilt.kernels.views import corner_of_block, store_tile

GROUP = tl.constexpr(32)  # the least K that has one scale


@triton.jit
def load_lines(view: tl.tuple, lines: tl.tuple, along: tl.tuple, SHAPE: tl.constexpr, BITS: tl.constexpr) -> tl.tensor:
    """Bits, with the contiguous axis last. `lines` is (offset, first, count, stride), and `along` (first, count)."""
    PER_BYTE: tl.constexpr = 8 // BITS
    own, bytes_ = lines[1] + tl.arange(0, SHAPE[0]), tl.arange(0, SHAPE[1] // PER_BYTE)
    starts = view.pointer + ((lines[0] + own * lines[3] + along[0]) >> PER_BYTE - 1)
    room = tl.minimum(along[1] - along[0], SHAPE[1]).to(tl.int32)
    inside = (own < lines[2])[:, None] & (PER_BYTE * bytes_ < room)[None, :]
    bits = tl.load(starts[:, None] + bytes_[None, :], inside, 0)
    if BITS == 4:
        bits = tl.interleave(bits & 15, tl.where((2 * bytes_ + 1 < room)[None, :], bits >> 4, 0))
    return bits


@triton.jit
def widen(
    a: tl.tuple,
    d: tl.tuple,
    independent: tl.int32,
    scales: tl.tuple | None,
    zeros: tl.tuple | None,
    zero: tl.tensor | None,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    LAYOUT_A: tl.constexpr,
    BITS: tl.constexpr,
) -> None:
    """K lies along the rows of D."""
    start_step(independent)
    batch, top, left = corner_of_block(d, tl.program_id(0), TILE_M, TILE_N)
    rows, start = top + tl.arange(0, TILE_M), batch * a.batch_stride
    if LAYOUT_A == "row":
        bits = load_lines(a, (start, top, a.rows, a.row_stride), (left, a.columns), (TILE_M, TILE_N), BITS)
    else:
        bits = load_lines(a, (start, left, a.columns, a.column_stride), (top, a.rows), (TILE_N, TILE_M), BITS).T
    if scales is None:
        values = extended(bits.to(tl.int32), a.type_code)
    else:
        k = left + GROUP * tl.arange(0, TILE_N // GROUP)[None, :]
        of_scales = scale_offsets(scales, batch, rows, a.rows)[:, None] + scale_step(scales, k)
        of_zeros = scale_offsets(zeros, batch, rows, a.rows)[:, None] + scale_step(zeros, k)
        values = decoded(bits.to(tl.int32), a.type_code, tl.float32).reshape(TILE_M, TILE_N // GROUP, GROUP)
        values -= zero + load_scales(zeros, of_zeros, 0.0)[:, :, None]
        values = (values * load_scales(scales, of_scales, 1.0)[:, :, None]).reshape(TILE_M, TILE_N)
        values = tl.where((rows < a.rows)[:, None] & (tl.arange(0, TILE_N) < a.columns - left)[None, :], values, 0.0)
    store_tile(d, batch, rows, left + tl.arange(0, TILE_N), values.to(d.pointer.dtype.element_ty))
    end_step(independent)
