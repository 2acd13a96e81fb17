"""The kernel for products whose tiles in `dmma` would be too few to fill the card, or mostly empty.

A tile is small enough for one warp. The warps take its steps of K in turn, each with stages and loads of its own, so
they meet only to add up their sums. Blocks along z split K further, as `cluster` describes.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.cluster import leave, over_blocks, own_steps
from hilt.kernels.combs import FEW_COLUMNS, add_eighth, comb_layout, fragments
from hilt.kernels.direct import is_direct
from hilt.kernels.epilogue import affine, along_columns, column_bias, finish, scalars, store_result
from hilt.kernels.pipeline import Input, boxes_in
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.scaling import write_tile
from hilt.kernels.views import corner_of_block

WARPS = gl.constexpr(8)
PASS_LAYOUT = gl.constexpr(gl.BlockedLayout([1, 2], [4, 8], [8, 1], [1, 0]))  # of 32 rows by 16 columns


@gluon.aggregate
class Loader:
    a: Input
    b: Input
    corner: gl.tuple  # batch, row and column
    stop: gl.tensor  # the end of the block's steps
    absent: gl.tensor

    @gluon.jit
    def fetch(self, ring: Ring | None, position: gl.tensor | None, step: gl.tensor) -> None:
        """If the block has that step. With no ring, only into L2."""
        (batch, top, left), zero = self.corner, gl.to_tensor(0)
        if step < self.stop:
            if ring is not None:
                ring.start_filling(position, self.absent)
            self.a.fetch(ring, position, (batch, top, step * self.a.LINE), zero, zero)
            self.b.fetch(ring, position, (batch, left, step * self.a.LINE), zero, zero)
        if ring is not None and step + WARPS >= self.stop:
            ptx.admit_later_work()


@gluon.jit
def summed(ring: Ring, loader: Loader, first: gl.tensor, conjugates: gl.tuple) -> gl.tuple:
    """A warp's combs over its steps from `first` on: all of the bands for each 16 columns in turn."""
    a, b = loader.a, loader.b
    BANDS: gl.constexpr = a.EXTENT // 16
    for early in gl.static_range(ring.STAGES):
        loader.fetch(ring, gl.to_tensor(early), first + WARPS * early)
    nothing = gl.zeros([16, 64], gl.float64, comb_layout(64, ring.dtype == gl.float64))
    combs, position = (nothing,) * (2 * BANDS * max(b.UNIT * b.EXTENT // 16, 1)), gl.to_tensor(0)
    for step in range(first, loader.stop, WARPS):
        ring.wait_full(position)
        stage = ring.line(position, 0)
        for eighth in gl.static_range(a.UNIT * a.LINE // 8):
            x = fragments(ring, stage, a, 0, conjugates, BANDS, eighth)
            for column in gl.static_range(0, b.UNIT * b.EXTENT, 16):
                y = fragments(ring, stage, b, column, conjugates, 1, eighth)
                combs = combs[2 * BANDS :] + add_eighth(combs[: 2 * BANDS], ring, a, b, x, y)
        ptx.fence_copy_engine()
        loader.fetch(ring, position, step + WARPS * ring.STAGES)
        position = ring.after(position)
    return combs


@gluon.jit
def put(combs: gl.tuple, memory: gl.tensor, BANDS: gl.constexpr, PITCH: gl.constexpr, FEW: gl.constexpr) -> None:
    """With `FEW`, only the even columns, side by side."""
    LAYOUT: gl.constexpr = combs[0].type.layout
    teeth = 2 * (gl.arange(0, 16, gl.SliceLayout(1, LAYOUT)) & 7)
    columns = (gl.arange(0, 64, gl.SliceLayout(0, LAYOUT)) & 15)[None, :]
    places = memory + (PITCH * teeth)[:, None] + (4 if FEW else 8) * columns
    for each in gl.static_range(len(combs)):
        row, column = each // 2 % BANDS * 16 + each % 2, each // (2 * BANDS) * 16
        if FEW:
            ptx.scatter(places + PITCH * row, combs[each], columns & 1 == 0)
        else:
            ptx.store_shared(places + (PITCH * row + 8 * column), combs[each])


@gluon.jit
def write_pairs(
    sums: gl.tensor, epilogue: gl.tuple, d: gl.tuple, batch: gl.tensor, rows: gl.tensor, columns: gl.tensor
) -> None:
    """`write_tile` for a complex D, whose strides count whole pairs."""
    m, n, (alpha, beta) = d.rows.to(gl.int32), 2 * d.columns.to(gl.int32), scalars(epilogue)
    x = finish(sums, epilogue, alpha, beta, column_bias(epilogue, columns, n, 2), batch, rows, columns, m, n, 2)
    starts, across = batch * d.batch_stride + rows * d.row_stride, along_columns(epilogue, columns, 2 * d.column_stride)
    gl.store(d.pointer + 2 * starts[:, None] + across[None, :], x, (rows < m)[:, None] & (columns < n)[None, :])


@gluon.jit
def spread(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    a_conjugate: gl.int32,
    b_conjugate: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    absent: gl.int32,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    dtype: gl.constexpr = d.pointer.dtype.element_ty
    UNIT: gl.constexpr = 1024 // (TILE_K * dtype.primitive_bitwidth)
    a = Input(a_map, a_batches, shift, LAYOUT_A == "row", 0, TILE_M, TILE_K, UNIT)
    b = Input(b_map, b_batches, shift, LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, UNIT)
    LINES: gl.constexpr = TILE_M + (TILE_N if b.K_MAJOR else TILE_K * boxes_in(False, TILE_N, TILE_K))
    stages = Stages.allocate(dtype, WARPS * STAGES, LINES, 1)
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    batch, top, left = batch.to(gl.int32), top.to(gl.int32), left.to(gl.int32)
    first, stop = own_steps(gl.cdiv(k, TILE_K))
    loader, first = Loader(a, b, (batch, top, left), stop, absent), first + ptx.warp()
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    loader.fetch(None, None, first)
    goes_direct = is_direct(epilogue, d.type_code, False)
    ptx.meet_block()
    block, own = stages.join(ADMITS=False), ptx.warp() * STAGES
    ring = gl.aggregate_replace(block, memory=block.line(own, 0), full=block.full_barrier(own), STAGES=STAGES)

    # Each warp's sums take the place of its stages, and their total that of the first warp's.
    ACROSS: gl.constexpr = max(UNIT * TILE_N // 16, 1)
    PITCH: gl.constexpr = 128 * ACROSS + 16
    gl.static_assert(TILE_M * PITCH <= STAGES * LINES * 128)
    put(
        summed(ring, loader, first, (a_conjugate, b_conjugate)), ring.memory, TILE_M // 16, PITCH, TILE_N == FEW_COLUMNS
    )
    ptx.meet_block()
    rows, columns = gl.arange(0, 32, gl.SliceLayout(1, PASS_LAYOUT)), gl.arange(0, 16, gl.SliceLayout(0, PASS_LAYOUT))
    places = block.memory + (PITCH * rows)[:, None] + (8 * columns)[None, :]
    for part in gl.static_range(TILE_M // 32 * ACROSS):
        at = places + (part // ACROSS * 32 * PITCH + part % ACROSS * 128)
        total = ptx.load_shared(at, gl.float64)
        for warp in gl.static_range(1, WARPS):
            total += ptx.load_shared(at + warp * STAGES * LINES * 128, gl.float64)
        ptx.store_shared(at, total)
    if gl.num_programs(2) > 1:
        ptx.meet_cluster()
    if TILE_N == FEW_COLUMNS:
        columns = gl.where(columns < TILE_N, columns, d.columns.to(gl.int32))
    for turn in range(gl.program_id(2), TILE_M // 32 * ACROSS, gl.num_programs(2)):
        down, across = ptx.hidden(turn // ACROSS * 32), turn % ACROSS * 16
        sums = over_blocks(places + (PITCH * down + 8 * across), gl.float64, gl.float64)
        where = (batch, top + down + rows, UNIT * left + across + columns)
        if UNIT == 2:
            write_pairs(sums, epilogue, d, *where)
        elif goes_direct != 0:
            store_result(d, *where, affine(sums, (epilogue.alpha,), 0.0))
        else:
            write_tile(sums, epilogue, d, *where)
    leave()
