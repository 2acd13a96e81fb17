"""The kernel for many little products: a batch of them, or a long matrix against a small one.

A block copies a box of A and of B with all of K, its teams multiply, and it copies its box of D out. The box is long on
one axis, and a team's inner loop runs along that, so its offsets are worked out once.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.boxes import Box, allocate, await_loads, commit_loads, store_vector
from hilt.kernels.elements import F32
from hilt.kernels.epilogue import column_bias, finish, only_scales, scalars
from hilt.kernels.teams import Team


@gluon.jit
def bounds_of(block: gl.tensor, box: gl.tuple, sizes: gl.tuple) -> gl.tuple:
    """The corner of a block's box of D, and its end."""
    batches, m, n, _ = sizes
    row, column = 0, 0
    if box.columns < n:
        across = gl.cdiv(n, box.columns)
        block, column = block // across, block % across
    if box.rows < m:
        down = gl.cdiv(m, box.rows)
        block, row = block // down, block % down
    batch, top, left = block * box.batches, row * box.rows, column * box.columns
    end = (gl.minimum(batch + box.batches, batches), gl.minimum(top + box.rows, m), gl.minimum(left + box.columns, n))
    return (batch, top, left), end


@gluon.jit
def inputs_of(bounds: gl.tuple, k: gl.tensor, views: gl.tuple, places: gl.tuple, memory: gl.tensor) -> gl.tuple:
    (batch, top, left), end = bounds
    zero, size = gl.to_tensor(0), gl.to_tensor(views[0].pointer.dtype.element_ty.primitive_bitwidth // 8)
    of_a = Box.at(views[0], size, places[0], memory, (batch, top, zero), (end[0], end[1], k))
    return of_a, Box.at(views[1], size, places[1], memory, (batch, zero, left), (end[0], k, end[2]))


@gluon.jit
def little(
    a: gl.tuple,
    b: gl.tuple,
    d: gl.tuple,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    batches: gl.int32,
    box: gl.tuple,
    a_place: gl.tuple,
    b_place: gl.tuple,
    d_place: gl.tuple,
    epilogue: gl.tuple,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    OPCODE: gl.constexpr,
    STAGING: gl.constexpr,
) -> None:
    narrow: gl.constexpr = d.pointer.dtype.element_ty
    SIZE: gl.constexpr = narrow.primitive_bitwidth // 8
    memory, block, sizes = allocate(STAGING), gl.program_id(0), (batches, m, n, k)
    (batch, top, left), end = bounds_of(block, box, sizes)
    of_a, of_b = inputs_of(((batch, top, left), end), k, (a, b), (a_place, b_place), memory)
    if (ptx.warp() == 0) & (block < 2 * box.ahead):
        of_a.prefetch()
        of_b.prefetch()
    ptx.follow_earlier_work()
    of_a.load(2)
    of_b.load(3)
    commit_loads()
    # Blocks that start together also multiply together. Fetching for a later one keeps memory busy meanwhile.
    if (ptx.warp() == 1) & (block + box.ahead < gl.num_programs(0)):
        later_a, later_b = inputs_of(bounds_of(block + box.ahead, box, sizes), k, (a, b), (a_place, b_place), memory)
        later_a.prefetch()
        later_b.prefetch()

    is_wide = (SIZE == 2) & (d.type_code == F32)
    of_d = Box.at(d, gl.where(is_wide, 4, SIZE), d_place, memory, (batch, top, left), end)
    alpha, beta = scalars(epilogue)
    is_direct = only_scales(epilogue, alpha, beta)

    # The inner loop takes turns along the long axis, and the outer loop the tiles of the other two.
    tiles_m, tiles_n = gl.cdiv(end[1] - top, TILE_M), gl.cdiv(end[2] - left, TILE_N)
    turns = gl.where(box.along == 0, end[0] - batch, gl.where(box.along == 1, tiles_m, tiles_n))
    tiles_n = gl.where(box.along == 2, 1, tiles_n)
    tiles = gl.where(box.along == 1, 1, tiles_m) * tiles_n
    TEAM: gl.constexpr = 1 if OPCODE == "simt" else 32
    in_pairs = (of_d.first | d_place.row_step | d_place.hop | 2 * box.columns) & 3 == 0
    await_loads(0)
    for job in range(ptx.thread() if TEAM == 1 else ptx.warp(), tiles << box.sharing, 32 * gl.num_warps() // TEAM):
        tile = job >> box.sharing
        corner = (tile // tiles_n * TILE_M, tile % tiles_n * TILE_N)
        team = Team.join((a, b), (of_a, of_b), corner, (box.rows, box.columns), (TILE_M, TILE_N), TEAM)
        places = of_d.first + (team.rows * d_place.row_step)[:, None] + (team.columns * d_place.column_step)[None, :]
        inside = (team.rows < box.rows)[:, None] & (team.columns < box.columns)[None, :]
        for turn in range(job - (tile << box.sharing), turns, 1 << box.sharing):
            firsts = (of_a.first + turn * a_place.hop, of_b.first + turn * b_place.hop)
            x = team.multiply(team.zeros(alpha[0].dtype), firsts, gl.to_tensor(0), k, 1)
            if is_direct:
                x *= alpha[0]
            else:
                # Hidden, or the offsets into C and the bias would hold registers that the usual case needs.
                rows = ptx.hidden(top + gl.where(box.along == 1, turn * TILE_M, 0)) + team.rows
                columns = ptx.hidden(left + gl.where(box.along == 2, turn * TILE_N, 0)) + team.columns
                item, bias = batch + gl.where(box.along == 0, turn, 0), column_bias(epilogue, columns, n)
                x = finish(x, epilogue, alpha, beta, bias, item, rows, columns, m, n)
            if SIZE == 2 and is_wide:
                ptx.scatter(places + turn * d_place.hop, x, inside)
            elif SIZE == 2 and TEAM > 1 and in_pairs:
                ptx.scatter_pairs(places + turn * d_place.hop, x.to(narrow), inside)
            else:
                ptx.scatter(places + turn * d_place.hop, x.to(narrow), inside)
    ptx.meet_block()
    of_d.copy(store_vector)
