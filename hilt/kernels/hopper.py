"""The Hopper main loop for 16-bit inputs: one warp loads through TMA, two warp groups multiply with wgmma.

The consumers either halve each tile between them, or, with `ALTERNATE`, take whole tiles in turn, so that one's
epilogue runs under the other's main loop.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx
from hilt.kernels.epilogue import scalars
from hilt.kernels.output import Output
from hilt.kernels.pipeline import Ring, Tiles


@gluon.aggregate
class Input:
    """A or B, as blocks of 64 rows or columns by 64 of K."""

    tensor_map: gl.tensor
    batches: gl.tensor
    K_MAJOR: gl.constexpr
    FIRST: gl.constexpr  # its first block in a stage
    BLOCKS: gl.constexpr
    SHARERS: gl.constexpr  # how many blocks of the cluster need the same data

    @gluon.jit
    def load(
        self, ring: Ring, position: gl.tensor, barrier: ptx.Shared, at: gl.tuple, turn: gl.tensor, sharers: gl.tensor
    ) -> None:
        """Each sharer loads its turn of the blocks, for all of them. `at` is (batch, row or column, k)."""
        batch = gl.minimum(at[0], self.batches - 1)  # a broadcast operand has one
        for first in gl.static_range(0, self.BLOCKS, self.SHARERS):
            index = first + turn
            if first + self.SHARERS <= self.BLOCKS or index < self.BLOCKS:
                start = at[1] + index * ptx.BLOCK
                corner = (at[2], start, batch) if self.K_MAJOR else (start, at[2], batch)
                block = ring.block(position, self.FIRST + index)
                ptx.load_block(block, self.tensor_map, corner, barrier, sharers if self.SHARERS > 1 else None)


@gluon.jit
def produce(ring: Ring, tiles: Tiles, a: Input, b: Input, k: gl.tensor) -> None:
    ptx.prefetch_map(a.tensor_map)
    ptx.prefetch_map(b.tensor_map)
    ring.join()
    if ptx.warp_in_group() == 0:
        below, beside = tiles.place()
        same_row = (1 + (1 << tiles.CLUSTER_M)) << below
        same_column = 3 << (beside * tiles.CLUSTER_M)
        position = 0
        first, count, stride = tiles.share()
        for index in range(first, count, stride):
            batch, row, column = tiles.origin(index)
            for depth in range(0, k, ptx.BLOCK):
                ring.wait_empty(position)
                barrier = ring.start_filling(position)
                a.load(ring, position, barrier, (batch, row, depth), beside, same_row)
                b.load(ring, position, barrier, (batch, column, depth), below, same_column)
                position = ring.after(position)
        ring.drain(position)


@gluon.jit
def multiply_stage(
    strips: gl.tuple, ring: Ring, position: gl.tensor, a: Input, b: Input, ROW: gl.constexpr, ADD: gl.constexpr
) -> gl.tuple:
    ring.wait_full(position)
    left, right = ring.block(position, a.FIRST + ROW), ring.block(position, b.FIRST)
    return ptx.multiply(strips, left, right, b.BLOCKS, a.K_MAJOR, b.K_MAJOR, ADD)


@gluon.jit
def consume(
    ring: Ring,
    tiles: Tiles,
    a: Input,
    b: Input,
    k: gl.tensor,
    output: Output,
    turns: ptx.Shared,
    WHICH: gl.constexpr,
    ALTERNATE: gl.constexpr,
) -> None:
    ROWS: gl.constexpr = a.BLOCKS if ALTERNATE else a.BLOCKS // 2
    ROW: gl.constexpr = 0 if ALTERNATE else WHICH * ROWS
    steps = gl.cdiv(k, ptx.BLOCK)
    first, count, stride = tiles.share()
    position, written, phase = 0, 0, 1 - WHICH
    if ALTERNATE:
        first, stride, position = first + WHICH * stride, 2 * stride, ring.skip(0, WHICH * steps)
    ring.join()
    alpha, beta = scalars(output.epilogue)

    for index in range(first, count, stride):
        batch, row, column = tiles.origin(index)
        if ALTERNATE:
            output.fetch_bias(column)
            # A barrier has only two phases, so a consumer must not wait on stages that are a lap ahead.
            ptx.wait(turns.index(WHICH), phase)
            phase ^= 1
        strips = multiply_stage(ptx.undefined_strips(ROWS * b.BLOCKS), ring, position, a, b, ROW, ADD=False)
        if not ALTERNATE:
            output.fetch_bias(column)
        for _ in range(1, steps):
            strips = multiply_stage(strips, ring, ring.after(position), a, b, ROW, ADD=True)
            strips = ptx.wait_for_products(strips, 1)
            ring.release(position)
            position = ring.after(position)
        if ALTERNATE:
            ptx.arrive(turns.index(1 - WHICH), 1)
        strips = ptx.wait_for_products(strips, 0)
        ring.release(position)
        position = ring.skip(position, steps + 1) if ALTERNATE else ring.after(position)
        written = output.write(strips, alpha, beta, (batch, row + ROW * ptx.BLOCK, column), written)
    output.close()


@gluon.jit
def hopper(
    a_map: gl.tensor,
    b_map: gl.tensor,
    d_map: gl.tensor | None,
    a_batches: gl.int32,
    b_batches: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    batches: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    CLUSTER_M: gl.constexpr,
    CLUSTER_N: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    STAGES: gl.constexpr,
    BUFFERS: gl.constexpr,
    ALTERNATE: gl.constexpr,
) -> None:
    gl.static_assert(CLUSTER_M <= 2 and CLUSTER_N <= 2, "the multicast masks name two blocks")
    a = Input(a_map, a_batches, LAYOUT_A == "row", 0, TILE_M // ptx.BLOCK, CLUSTER_N)
    b = Input(b_map, b_batches, LAYOUT_B == "column", a.BLOCKS, TILE_N // ptx.BLOCK, CLUSTER_M)
    tiles = Tiles(m, n, batches, TILE_M, TILE_N, CLUSTER_M, CLUSTER_N)
    dtype: gl.constexpr = d.pointer.dtype.element_ty
    ring = Ring.allocate(dtype, STAGES, a.BLOCKS + b.BLOCKS, 1 if ALTERNATE else 2, CLUSTER_M * CLUSTER_N)
    upper = Output.allocate(d, d_map, epilogue, BUFFERS, b.BLOCKS)
    lower = Output.allocate(d, d_map, epilogue, BUFFERS, b.BLOCKS)
    turns = mbarrier.allocate_mbarrier(2)
    for which in gl.static_range(2):
        mbarrier.init(turns.index(which), 4)
    if d_map is not None:
        ptx.prefetch_map(d_map)
    # The producer is a whole warp group although one warp works: a cluster barrier counts idle warps too.
    gl.warp_specialize(
        [
            (consume, (ring, tiles, a, b, k, upper, turns, 0, ALTERNATE)),
            (consume, (ring, tiles, a, b, k, lower, turns, 1, ALTERNATE)),
            (produce, (ring, tiles, a, b, k)),
        ],
        [4, 4],
        [232, 40],
    )
