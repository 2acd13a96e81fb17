"""The kernel for few tiles and a long K. All of a block's teams work on one tile, and take its steps of K in turn."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.boxes import Box, allocate, await_loads, commit_loads
from hilt.kernels.scaling import write_tile
from hilt.kernels.teams import Team
from hilt.kernels.views import corner_of_block


@gluon.aggregate
class Stream:
    """Boxes of A and B along K, in stages that are used in turn."""

    a: gl.tuple
    b: gl.tuple
    places: gl.tuple
    depth: gl.tensor
    memory: gl.tensor
    corner: gl.tuple  # batch, row, column and k
    end: gl.tuple
    STAGES: gl.constexpr
    STAGE_BYTES: gl.constexpr

    @gluon.jit
    def boxes(self, number: gl.tensor) -> tuple[Box, Box]:
        (batch, top, left, first), end = self.corner, self.end
        size = gl.to_tensor(self.a.pointer.dtype.element_ty.primitive_bitwidth // 8)
        start, stage = first + number * self.depth, self.memory + number % self.STAGES * self.STAGE_BYTES
        stop = gl.minimum(start + self.depth, end[3])
        of_a = Box.at(self.a, size, self.places[0], stage, (batch, top, start), (end[0], end[1], stop))
        return of_a, Box.at(self.b, size, self.places[1], stage, (batch, start, left), (end[0], stop, end[2]))

    @gluon.jit
    def fetch(self, number: gl.tensor, ONLY_TO_L2: gl.constexpr = False) -> None:
        if self.corner[3] + number * self.depth < self.end[3]:
            of_a, of_b = self.boxes(number)
            if ONLY_TO_L2:
                of_a.prefetch()
                of_b.prefetch()
            else:
                of_a.load(2)
                of_b.load(3)


@gluon.jit
def added_up(sums: gl.tensor, team: Team, memory: gl.tensor, rows: gl.tensor, columns: gl.tensor) -> gl.tensor:
    """Over the block's teams in a fixed order, at these places in the tile."""
    SIZE: gl.constexpr = sums.dtype.primitive_bitwidth // 8
    ROW_BYTES: gl.constexpr = (columns.numel + 2) * SIZE
    WARP_BYTES: gl.constexpr = rows.numel * ROW_BYTES
    if team.SIZE == 1:
        sums = ptx.sum_over_warp(sums)
    ptx.meet_block()
    own = memory + ptx.warp() * WARP_BYTES + (team.rows * ROW_BYTES)[:, None] + (team.columns * SIZE)[None, :]
    ptx.scatter(own, sums, ptx.thread() & 31 < team.SIZE)
    ptx.meet_block()
    places = memory + (rows * ROW_BYTES)[:, None] + (columns * SIZE)[None, :]
    total = ptx.load_shared(places, sums.dtype)
    for warp in gl.static_range(1, gl.num_warps()):
        total += ptx.load_shared(places + warp * WARP_BYTES, sums.dtype)
    return total


@gluon.jit
def deep(
    a: gl.tuple,
    b: gl.tuple,
    d: gl.tuple,
    k: gl.int32,
    shift: gl.int32,
    depth: gl.int32,
    a_place: gl.tuple,
    b_place: gl.tuple,
    epilogue: gl.tuple,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    OPCODE: gl.constexpr,
    STAGING: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    TEAM: gl.constexpr = 1 if OPCODE == "simt" else 32
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    batch, top, left = batch.to(gl.int32), top.to(gl.int32), left.to(gl.int32)
    m, n, first = d.rows.to(gl.int32), d.columns.to(gl.int32), batch * shift
    end = (
        batch + 1,
        gl.minimum(top + TILE_M, m),
        gl.minimum(left + TILE_N, n),
        gl.minimum(first + k, a.columns.to(gl.int32)),
    )
    memory = allocate(STAGES * STAGING)
    stream = Stream(a, b, (a_place, b_place), depth, memory, (batch, top, left, first), end, STAGES, STAGING)
    if ptx.warp() < STAGES - 1:  # while the kernel before this one ends
        stream.fetch(ptx.warp(), ONLY_TO_L2=True)
    ptx.follow_earlier_work()

    of_a, of_b = stream.boxes(gl.to_tensor(0))
    team = Team.join((a, b), (of_a, of_b), (0, 0), (end[1] - top, end[2] - left), (TILE_M, TILE_N), TEAM)
    sums, start = team.zeros(epilogue.alpha.dtype), (ptx.thread() if TEAM == 1 else ptx.warp()) * team.STEP
    for number in range(1 - STAGES, gl.cdiv(end[3] - first, depth)):
        await_loads(STAGES - 2)  # after which no warp still reads the stage before this one
        stream.fetch(number + STAGES - 1)
        commit_loads()
        if number >= 0:
            stage, stop = number % STAGES * STAGING, gl.minimum(end[3] - first - number * depth, depth)
            firsts = (of_a.first + stage, of_b.first + stage)
            sums = team.multiply(sums, firsts, start, stop, 32 * gl.num_warps() // TEAM)

    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 2], [64 // TILE_N, TILE_N // 2], [gl.num_warps(), 1], [1, 0])
    rows, columns = gl.arange(0, TILE_M, gl.SliceLayout(1, LAYOUT)), gl.arange(0, TILE_N, gl.SliceLayout(0, LAYOUT))
    write_tile(added_up(sums, team, memory, rows, columns), epilogue, d, batch, top + rows, left + columns)
