"""The Hopper main loop for f32 that `split` has made into three bf16: six of the nine products of parts.

The three left out are below 2^-24 of the whole. To the producer this is a bf16 product with three times the K.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.guard import Guard, Writer
from hilt.kernels.pipeline import Input, Ring, Tiles, produce

WIDTH = gl.constexpr(32)  # of a strip


@gluon.jit
def multiply(
    strips: gl.tuple, ring: Ring, tiles: Tiles, in_a: gl.tensor, in_b: gl.tensor, ADD: gl.constexpr = True
) -> gl.tuple:
    """A's part at one position of the ring, by B's at another."""
    left, right = ring.line(in_a, ptx.warp() // 4 * ptx.STRIP_ROWS), ring.line(in_b, tiles.TILE_M)
    return ptx.multiply(strips, left, right, tiles.TILE_N, K_MAJOR_A=True, K_MAJOR_B=True, ADD=ADD)


@gluon.jit
def added(first: gl.tuple, second: gl.tuple) -> gl.tuple:
    sums: gl.tuple = ()
    for strip in gl.static_range(len(first)):
        sums += (first[strip] + second[strip],)
    return sums


@gluon.jit
def consume(ring: Ring, tiles: Tiles, guard: Guard, d: gl.tuple, epilogue: gl.tuple) -> None:
    STRIPS: gl.constexpr = tiles.TILE_N // WIDTH
    LAYOUT: gl.constexpr = ptx.strip_layout(WIDTH)
    first, count, stride = tiles.share()
    low = 0
    ring.join()
    writer = Writer.start(guard, d, epilogue)
    for index in range(first, count, stride):
        # Tensor cores truncate as they add. So the large product is summed there for only 64 of K, and joins the total
        # by an ordinary addition, which rounds to nearest. The small ones are too small for truncation to matter.
        totals = (gl.zeros([2 * ptx.STRIP_ROWS, WIDTH], gl.float32, LAYOUT),) * STRIPS
        small = totals
        for _ in range(0, tiles.k, 3 * 64):
            middle = ring.after(low)
            high = ring.after(middle)
            ring.wait_full(low)
            ring.wait_full(middle)
            ring.wait_full(high)
            small = multiply(small, ring, tiles, low, high)
            small = multiply(small, ring, tiles, high, low)
            small = multiply(small, ring, tiles, middle, middle)
            small = ptx.wait_for_products(small, 1)
            ring.release(low)
            small = multiply(small, ring, tiles, middle, high)
            small = multiply(small, ring, tiles, high, middle)
            large = multiply(ptx.undefined_strips(STRIPS, WIDTH), ring, tiles, high, high, ADD=False)
            small = ptx.wait_for_products(small, 1)
            ring.release(middle)
            large = ptx.wait_for_products(large, 0)
            ring.release(high)
            totals, low = added(totals, large), ring.after(high)

        totals = added(totals, small)
        batch, row, column = tiles.origin(index)
        rows = row + gl.arange(0, 2 * ptx.STRIP_ROWS, gl.SliceLayout(1, LAYOUT))
        for number in range(STRIPS):  # a real loop, or the epilogue would spill
            columns = gl.multiple_of(column + number * WIDTH, WIDTH) + gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))
            writer.write(ptx.pick(totals, number), batch, rows, columns, FLAGGED=False)


@gluon.jit
def triple(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    batches: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    flags: gl.tuple,
    TILE_N: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    TILE_M: gl.constexpr = 2 * ptx.STRIP_ROWS
    a, b = Input(a_map, a_batches, True, 0, TILE_M, 64), Input(b_map, b_batches, True, TILE_M, TILE_N, 64)
    tiles, guard = Tiles(m, n, k, batches, TILE_M, TILE_N), Guard(flags, a_batches, b_batches, m, n)
    ring = Ring.allocate(gl.bfloat16, STAGES, TILE_M + TILE_N, 2)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    gl.warp_specialize([(consume, (ring, tiles, guard, d, epilogue)), (produce, (ring, tiles, a, b, None))], [4], [40])
