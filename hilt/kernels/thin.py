"""The kernel for a large matrix against a thin one. The large one takes wgmma's 64 rows, and the thin its width.

Blocks along z form a cluster that splits K, and add their sums in order through each other's shared memory. A cluster
starts whole, so that cannot deadlock. A block takes under half of a multiprocessor, so the next kernel can start beside
it. `thirds` has the main loop for f32.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, thirds
from hilt.kernels.epilogue import column_bias, finish, scalars, store_result
from hilt.kernels.pipeline import Input, fill, moved_inside
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.views import corner_of_block

PASS_COLUMNS = gl.constexpr(32)
PASS_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 2], [2, 16], [8, 1], [1, 0]))


@gluon.jit
def multiplied(ring: Ring, a: Input, b: Input, steps: gl.tensor) -> gl.tensor:
    strips, position = ptx.undefined_strips(1, b.EXTENT), gl.to_tensor(0)
    ring.wait_full(position)
    strips = ptx.multiply(
        strips,
        ring.operand(position, 0),
        ring.operand(position, b.FIRST),
        ring.dtype,
        b.EXTENT,
        a.K_MAJOR,
        b.K_MAJOR,
        False,
    )
    for _ in range(1, steps):
        following = ring.after(position)
        ring.wait_full(following)
        left, right = ring.operand(following, 0), ring.operand(following, b.FIRST)
        strips = ptx.wait_for_products(
            ptx.multiply(strips, left, right, ring.dtype, b.EXTENT, a.K_MAJOR, b.K_MAJOR, True), 1
        )
        ptx.arrive(ring.empty_barrier(position))
        position = following
    return ptx.wait_for_products(strips, 0)[0]


@gluon.jit
def place_of(rows: gl.tensor, columns: gl.tensor, by_columns: gl.tensor, WIDTH: gl.constexpr) -> gl.tensor:
    """In bytes, among a block's sums. Pairs of columns lie along D's contiguous axis, padded against bank conflicts."""
    down, across = gl.where(by_columns, 1, WIDTH // 2 + 4), gl.where(by_columns, ptx.STRIP_ROWS + 4, 1)
    return (8 * down * rows)[:, None] + (8 * across * (columns >> 1) + 4 * (columns & 1))[None, :]


@gluon.jit
def put_sums(ring: Ring, totals: gl.tensor, rows: gl.tensor, by_columns: gl.tensor) -> None:
    """Adds the f64 totals of the two warp groups, which are both over the whole tile."""
    WIDTH: gl.constexpr = totals.shape[1]
    places = ring.memory + place_of(rows, gl.arange(0, WIDTH, gl.SliceLayout(0, totals.type.layout)), by_columns, WIDTH)
    ptx.meet_block()  # the other group may still be reading the stages
    if ptx.warp() >= 4:
        ptx.store_shared(places, totals.to(gl.float32))
    ptx.meet_block()
    if ptx.warp() < 4:
        ptx.store_shared(places, (totals + ptx.load_shared(places, gl.float32)).to(gl.float32))


@gluon.jit
def thin(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    edge: gl.tuple | None,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    TILE_M: gl.constexpr = ptx.STRIP_ROWS
    a = Input(a_map, a_batches, shift, LAYOUT_A == "row", 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, shift, LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, 1)
    dtype: gl.constexpr = d.pointer.dtype.element_ty
    stages = Stages.allocate(dtype, STAGES, TILE_M + (TILE_N if b.K_MAJOR else max(TILE_N, TILE_K)), 1)
    if dtype == gl.float32:
        planes = thirds.allocate_planes(TILE_N)
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    batch, top, left = batch.to(gl.int32), top.to(gl.int32), left.to(gl.int32)
    top, left = moved_inside(top, left, edge)
    piece, pieces, steps = gl.program_id(2), gl.num_programs(2), gl.cdiv(k, TILE_K)
    first, stop = steps * piece // pieces, steps * (piece + 1) // pieces
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    ptx.meet_block()
    ring = stages.join()

    by_columns = (d.row_stride == 1) | (d.columns == 1)
    if dtype == gl.float32:
        put_sums(ring, *thirds.summed(ring, planes, a, b, (batch, top, left), first, stop), by_columns)
    elif ptx.warp() // 2 == 2:
        position = 0
        for step in range(first, stop):
            position = fill(ring, position, a, b, (batch, top, left, step * TILE_K), 2, edge)
    elif ptx.warp() < 4:
        strip = multiplied(ring, a, b, stop - first)
        own_rows = gl.arange(0, 2 * TILE_M, gl.SliceLayout(1, strip.type.layout))
        own_columns = gl.arange(0, TILE_N, gl.SliceLayout(0, strip.type.layout))
        ptx.meet_group()
        ptx.store_shared(ring.memory + place_of(own_rows, own_columns, by_columns, TILE_N), strip)
    alpha, beta = scalars(epilogue)
    ptx.meet_cluster()

    # A thread has four rows of two columns in each pass. Which those are depends on D's layout, so it adds them here.
    lane, line = ptx.thread() & 15, ptx.thread() >> 4
    own = gl.arange(0, TILE_M, gl.SliceLayout(1, PASS_LAYOUT)) & -16
    pair = (gl.arange(0, PASS_COLUMNS, gl.SliceLayout(0, PASS_LAYOUT)) & 1) + 2 * gl.where(by_columns, line, lane)
    m, n = d.rows.to(gl.int32), d.columns.to(gl.int32)
    width = gl.minimum(n - left, TILE_N)
    for start in range(piece * PASS_COLUMNS, width, pieces * PASS_COLUMNS):
        rows = own + ptx.hidden(gl.where(by_columns, lane, line))  # or every address in every block would be kept
        places = ring.memory + place_of(rows, start + pair, by_columns, TILE_N)
        total = ptx.load_from_block(places, 0, True).to(gl.float64 if dtype == gl.float32 else gl.float32)
        for group in range(1, pieces, 4):  # so that four loads are in flight at once
            for other in gl.static_range(4):
                total += ptx.load_from_block(places, group + other, group + other < pieces)
        columns = gl.where(start + pair < width, left + start + pair, n)
        bias = column_bias(epilogue, columns, n)
        x = finish(total.to(gl.float32), epilogue, alpha, beta, bias, batch, top + rows, columns, m, n)
        store_result(d, batch, top + rows, columns, x)
    if pieces > 1:  # a block must outlive the reads of its memory
        ptx.cluster_sync()
