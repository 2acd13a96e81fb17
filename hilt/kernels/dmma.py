"""The main loop on the FP64 tensor cores. Eight warps, two down by four across, each work alone on their `combs`."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.combs import add_eighth, comb_layout, fragments
from hilt.kernels.guard import Guard, Writer
from hilt.kernels.partials import merged
from hilt.kernels.pipeline import Input, Tiles, boxes_in, produce
from hilt.kernels.ring import Ring, Stages


@gluon.jit
def multiplied(
    ring: Ring, position: gl.tensor, a: Input, b: Input, conjugates: gl.tuple, corner: gl.tuple, depth: gl.tensor
) -> gl.tuple:
    """The combs of the warp whose part of the tile is at `corner`, over `depth` of K, and the position after."""
    BANDS: gl.constexpr = a.EXTENT // 32
    WIDTH: gl.constexpr = b.UNIT * b.EXTENT
    combs = (gl.zeros([16, WIDTH], gl.float64, comb_layout(WIDTH, ring.dtype == gl.float64)),) * (2 * BANDS)
    used = gl.to_tensor(0)
    for done in range(0, depth, a.LINE):
        ring.wait_full(position)
        stage = ring.line(position, 0)
        for eighth in gl.static_range(a.UNIT * a.LINE // 8):
            y = fragments(ring, stage, b, corner[1], conjugates, WIDTH // 64, eighth)
            x = fragments(ring, stage, a, corner[0], conjugates, BANDS, eighth)
            combs = add_eighth(combs, ring, a, b, x, y)
            # A stage goes back a step late. Its loads have been used by then, so no fence need wait for them.
            if eighth == 0 and done > 0:
                ring.release(used)
        used, position = position, ring.after(position)
    ptx.fence_copy_engine()
    ring.release(used)
    return combs, position


@gluon.jit
def consume(
    stages: Stages,
    tiles: Tiles,
    a: Input,
    b: Input,
    conjugates: gl.tuple,
    guard: Guard,
    d: gl.tuple,
    epilogue: gl.tuple,
) -> None:
    BANDS: gl.constexpr = tiles.TILE_M // 32
    WIDTH: gl.constexpr = b.UNIT * tiles.TILE_N
    ring = stages.join()
    LAYOUT: gl.constexpr = comb_layout(WIDTH, ring.dtype == gl.float64)
    top, left = ptx.warp() // 4 * (tiles.TILE_M // 2), ptx.warp() % 4 * (WIDTH // 4)
    unit, end = tiles.units()
    position = 0
    end = gl.where(guard.has_work(), end, 0)
    while unit < end:
        index, _, _, depth = tiles.work(unit)
        batch, row, column = tiles.origin(index)
        column *= b.UNIT
        if guard.needs_tile((batch, row, column), tiles.TILE_M, WIDTH):
            combs, position = multiplied(ring, position, a, b, conjugates, (top, left), depth)
            combs, is_whole = merged(combs, tiles, unit)
            writer = Writer.start(guard, d, epilogue, b.UNIT)
            teeth = row + top + 2 * (gl.arange(0, 16, gl.SliceLayout(1, LAYOUT)) % 8)
            across = gl.arange(0, WIDTH, gl.SliceLayout(0, LAYOUT))
            if is_whole & writer.is_direct():
                for each in gl.static_range(2 * BANDS):
                    rows, columns = teeth + 16 * (each // 2) + each % 2, gl.multiple_of(column, WIDTH) + across
                    writer.write_direct(combs[each], batch, rows, columns)
            elif is_whole:
                for comb in range(2 * BANDS):  # a real loop, or the epilogue would spill
                    # Hidden, or every column's offset into C, D and the bias would stay in registers around it.
                    rows, columns = (
                        teeth + 16 * (comb // 2) + comb % 2,
                        gl.multiple_of(ptx.hidden(column), WIDTH) + across,
                    )
                    writer.write(wgmma.pick(combs, comb), batch, rows, columns, FLAGGED=True)
        unit = tiles.after(unit)


@gluon.jit
def dmma(
    a_map: gl.tensor,
    b_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    a_conjugate: gl.int32,
    b_conjugate: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    flags: gl.tuple,
    cut: gl.tuple,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
    LAYOUT_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    dtype: gl.constexpr = d.pointer.dtype.element_ty
    UNIT: gl.constexpr = 1024 // (TILE_K * dtype.primitive_bitwidth)  # a stage is one line of K deep
    a = Input(a_map, a_batches, shift, LAYOUT_A == "row", 0, TILE_M, TILE_K, UNIT)
    b = Input(b_map, b_batches, shift, LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, UNIT)
    tiles, guard = Tiles(m, n, k, cut, None, TILE_M, TILE_N), Guard(flags, a_batches, b_batches, m, UNIT * n)
    stages = Stages.allocate(dtype, STAGES, TILE_M + TILE_N, 2)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    LOADERS: gl.constexpr = min(boxes_in(a.K_MAJOR, TILE_M, TILE_K) + boxes_in(b.K_MAJOR, TILE_N, TILE_K), 4)
    SPARE: gl.constexpr = 40 if TILE_M == 128 else 56  # the registers that the accumulators leave for the producer
    gl.warp_specialize(
        [
            (consume, (stages, tiles, a, b, (a_conjugate, b_conjugate), guard, d, epilogue)),
            (produce, (stages, tiles, a, b, guard, LOADERS)),
        ],
        [4],
        [SPARE],
    )
