"""Writes each f32 as a sum of narrower parts, and flags the rows where that is not safe.

Three bf16 hold it exactly. Two f16 hold 22 bits, once the row is scaled so that its largest size is near f16's.
A row's flag is the sign bit of an f32, whose other bits hold that size.
"""

import triton
import triton.language as tl

from hilt.kernels.pack import end_step, start_step
from hilt.kernels.views import corner_of_block, load_tile, store_tile

# Between 2^-REACH and 2^REACH, no product of two parts underflows, and no sum of 2^27 products overflows.
REACH = tl.constexpr(50)
# Thirds are lifted by this, which makes every f32 normal, and puts all underflow far below its least step. Gradients
# and probabilities are often tiny, while few values are too large to stay within reach.
THIRDS_GAIN = tl.constexpr(2.0**23)
LOW_HALF_GAIN = tl.constexpr(2.0**11)  # keeps the low half out of f16's subnormals
_F16_TOP = tl.constexpr(14)  # the greatest exponent that cannot round up to infinity


@triton.jit
def row_scale(largest: tl.tensor, POWER: tl.constexpr) -> tl.tensor:
    """What a row is multiplied by, or with a `POWER` of -1, what undoes that."""
    exponent = tl.minimum(tl.maximum((largest.to(tl.int32, bitcast=True) >> 23 & 255) - 127, -REACH), REACH)
    return ((127 + POWER * (_F16_TOP - exponent)) << 23).to(tl.float32, bitcast=True)


@triton.jit
def thirds(x: tl.tensor) -> tl.tuple:
    """The parts, smallest first, and where they are safe."""
    x *= THIRDS_GAIN
    high = x.to(tl.bfloat16)
    rest = x - high.to(tl.float32)
    middle = rest.to(tl.bfloat16)
    safe = tl.abs(x) < 2.0**REACH
    return ((rest - middle.to(tl.float32)).to(tl.bfloat16), middle, high), safe


@triton.jit
def halves(x: tl.tensor, largest: tl.tensor) -> tl.tuple:
    scaled = x * row_scale(largest, 1)[:, None]
    high = scaled.to(tl.float16)
    rest = (scaled - high.to(tl.float32)) * LOW_HALF_GAIN
    low = rest.to(tl.float16)
    safe = tl.abs(rest - low.to(tl.float32)) < tl.abs(scaled) * (LOW_HALF_GAIN * 2.0**-22)
    return (low, high), safe | (x == 0)


@triton.jit
def split(
    a: tl.tuple,
    d: tl.tuple,
    flags: tl.tuple,
    measuring: tl.int32,
    independent: tl.int32,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    LAYOUT_A: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """Each run of A's columns becomes `PARTS` runs of D's. Halves need a launch before, `measuring` the rows."""
    start_step(independent)
    RUN: tl.constexpr = TILE_N // PARTS
    # The two launches go opposite ways, so that the second starts on what L2 still holds.
    block = tl.where(measuring != 0, tl.num_programs(0) - 1 - tl.program_id(0), tl.program_id(0))
    batch, top, left = corner_of_block(d, block, TILE_M, TILE_N)
    rows, run = top + tl.arange(0, TILE_M), tl.arange(0, RUN)
    x = load_tile(a, batch, rows, tl.multiple_of(left // PARTS, RUN) + run, LAYOUT_A)
    own = flags.rows + batch * a.rows + rows
    if PARTS == 2 and measuring != 0:
        sizes = tl.max(tl.abs(x).to(tl.int32, bitcast=True), 1)
        tl.atomic_max(own.to(tl.pointer_type(tl.int32)), sizes, rows < a.rows, sem="relaxed")
    else:
        if PARTS == 2:
            largest = tl.load(own, rows < a.rows)
            parts, safe = halves(x, largest)
        else:
            largest = tl.zeros((TILE_M,), tl.float32)
            parts, safe = thirds(x)
        unsafe = tl.min(safe.to(tl.int32), 1) == 0
        tl.store(own.to(tl.pointer_type(tl.int32)), largest.to(tl.int32, bitcast=True) | -(2**31), unsafe)
        tl.store(flags.any + 0 * rows, 1.0, unsafe)
        for place in tl.static_range(PARTS):
            store_tile(d, batch, rows, tl.multiple_of(left, RUN) + place * RUN + run, parts[place])
    end_step(independent)
