"""Writes each f32 as the exact sum of three bf16, and flags the rows where that is not safe."""

import triton
import triton.language as tl

from hilt.kernels.pack import end_step, start_step
from hilt.kernels.views import corner_of_block, offsets_in

# Between these, no product of two parts underflows, and no sum of 2^27 products overflows.
SMALLEST = tl.constexpr(2.0**-50)
LARGEST = tl.constexpr(2.0**50)


@triton.jit
def split(
    a: tl.tuple, d: tl.tuple, flags: tl.tuple, independent: tl.int32, TILE_M: tl.constexpr, TILE_N: tl.constexpr
) -> None:
    """Each run of A's columns becomes three runs of D's, the smallest part first."""
    start_step(independent)
    RUN: tl.constexpr = TILE_N // 3
    batch, top, left = corner_of_block(d, TILE_M, TILE_N)
    rows, run = top + tl.arange(0, TILE_M), tl.arange(0, RUN)
    columns = left // 3 + run
    x = tl.load(a.pointer + offsets_in(a, batch, rows, columns), (rows < a.rows)[:, None] & (columns < a.columns), 0.0)

    size = tl.abs(x)
    safe = (size < LARGEST) & ((size >= SMALLEST) | (size == 0))
    unsafe = tl.min(safe.to(tl.int32), 1) == 0
    tl.store(flags.rows + batch * a.rows + rows, 1.0, unsafe)
    tl.store(flags.any + 0 * rows, 1.0, unsafe)

    target = d.pointer + offsets_in(d, batch, rows, tl.multiple_of(left, RUN) + run)
    for place in tl.static_range(2, -1, -1):
        part = x.to(tl.bfloat16)
        tl.store(target + place * RUN, part, (rows < d.rows)[:, None])
        x -= part.to(tl.float32)
    end_step(independent)
