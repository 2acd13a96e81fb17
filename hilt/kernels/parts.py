"""The Hopper main loop for f32 that `split` has made into parts: six of the nine products of three bf16, or three of
the four of two f16.

Those left out are below 2^-24, or 2^-22, of the whole. To the producer this is a 16-bit product with a longer K.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.guard import Guard, Writer
from hilt.kernels.partials import merged
from hilt.kernels.pipeline import Input, Tiles, produce
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.split import LOW_HALF_GAIN, THIRDS_GAIN, row_scale

WIDTH = gl.constexpr(32)  # of a strip


@gluon.jit
def multiply(
    strips: gl.tuple, ring: Ring, tiles: Tiles, in_a: gl.tensor, in_b: gl.tensor, ADD: gl.constexpr = True
) -> gl.tuple:
    """A's part at one position of the ring, by B's at another."""
    left, right = ring.operand(in_a, ptx.warp() // 4 * wgmma.STRIP_ROWS), ring.operand(in_b, tiles.TILE_M)
    KIND: gl.constexpr = wgmma.kind_of("bf16", "bf16") if ring.dtype == gl.bfloat16 else wgmma.kind_of("f16", "f16")
    return wgmma.multiply(strips, left, right, KIND, tiles.TILE_N, K_MAJOR_A=True, K_MAJOR_B=True, ADD=ADD)


@gluon.jit
def added(first: gl.tuple, second: gl.tuple, WEIGHT: gl.constexpr = 1.0) -> gl.tuple:
    sums: gl.tuple = ()
    for strip in gl.static_range(len(first)):
        sums += (first[strip] + WEIGHT * second[strip],)
    return sums


@gluon.jit
def summed(ring: Ring, tiles: Tiles, position: gl.tensor, depth: gl.tensor, PARTS: gl.constexpr) -> gl.tuple:
    """The strips of a tile over `depth` of K, and the position after.

    Tensor cores truncate as they add. So the large product is summed there for only 64 of K, and joins the total by an
    ordinary addition, which rounds to nearest. The small ones are too small for truncation to matter.
    """
    STRIPS: gl.constexpr = tiles.TILE_N // WIDTH
    totals = (gl.zeros([2 * wgmma.STRIP_ROWS, WIDTH], gl.float32, wgmma.strip_layout(WIDTH)),) * STRIPS
    small = totals
    for _ in range(0, depth, PARTS * 64):
        lower = ring.after(position) if PARTS == 3 else position
        high = ring.after(lower)
        ring.wait_full(lower)
        ring.wait_full(high)
        if PARTS == 3:
            ring.wait_full(position)
            small = multiply(small, ring, tiles, position, high)
            small = multiply(small, ring, tiles, high, position)
            small = multiply(small, ring, tiles, lower, lower)
            small = wgmma.wait_for_products(small, 1)
            ring.release(position)
        small = multiply(small, ring, tiles, lower, high)
        small = multiply(small, ring, tiles, high, lower)
        large = multiply(wgmma.undefined_strips(STRIPS, WIDTH), ring, tiles, high, high, ADD=False)
        small = wgmma.wait_for_products(small, 1)
        ring.release(lower)
        large = wgmma.wait_for_products(large, 0)
        ring.release(high)
        totals, position = added(totals, large), ring.after(high)
    return added(totals, small, 1.0 if PARTS == 3 else 1 / LOW_HALF_GAIN), position


@gluon.jit
def unscaled(product: gl.tensor, guard: Guard, at: gl.tuple, PARTS: gl.constexpr) -> gl.tensor:
    if PARTS == 2:
        in_rows, in_columns = guard.read(*at)
        product = product * row_scale(in_rows, -1)[:, None] * row_scale(in_columns, -1)[None, :]
    else:
        product *= 1 / (THIRDS_GAIN * THIRDS_GAIN)
    return product


@gluon.jit
def consume(stages: Stages, tiles: Tiles, guard: Guard, d: gl.tuple, epilogue: gl.tuple, PARTS: gl.constexpr) -> None:
    LAYOUT: gl.constexpr = wgmma.strip_layout(WIDTH)
    unit, end = tiles.units()
    position = 0
    ring = stages.join()
    writer = Writer.start(guard, d, epilogue, 1)
    while unit < end:
        index, _, _, depth = tiles.work(unit)
        totals, position = summed(ring, tiles, position, depth, PARTS)
        totals, is_whole = merged(totals, tiles, unit)
        batch, row, column = tiles.origin(index)
        rows = row + gl.arange(0, 2 * wgmma.STRIP_ROWS, gl.SliceLayout(1, LAYOUT))
        columns = gl.multiple_of(column, WIDTH) + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))
        if is_whole & writer.is_direct():
            for strip in gl.static_range(len(totals)):
                at = (batch, rows, columns + strip * WIDTH)
                writer.write_direct(unscaled(totals[strip], guard, at, PARTS), *at)
        elif is_whole:
            for number in range(len(totals)):  # a real loop, or the epilogue would spill
                at = (batch, rows, columns + number * WIDTH)
                writer.write(unscaled(wgmma.pick(totals, number), guard, at, PARTS), *at, FLAGGED=False)
        unit = tiles.after(unit)


@gluon.jit
def parts(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    flags: gl.tuple,
    cut: gl.tuple,
    TILE_N: gl.constexpr,
    STAGES: gl.constexpr,
    PARTS: gl.constexpr,
) -> None:
    TILE_M: gl.constexpr = 2 * wgmma.STRIP_ROWS
    a, b = (
        Input(a_map, a_batches, shift, True, 0, TILE_M, 64, 1),
        Input(b_map, b_batches, shift, True, TILE_M, TILE_N, 64, 1),
    )
    tiles, guard = Tiles(m, n, k, cut, None, TILE_M, TILE_N), Guard(flags, a_batches, b_batches, m, n)
    stages = Stages.allocate(gl.bfloat16 if PARTS == 3 else gl.float16, STAGES, TILE_M + TILE_N, 2)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    gl.warp_specialize(
        [
            (consume, (stages, tiles, guard, d, epilogue, PARTS)),
            (produce, (stages, tiles, a, b, None, gl.constexpr(1))),
        ],
        [4],
        [40],
    )
