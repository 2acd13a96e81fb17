"""The Hopper kernel for 8-bit integers, bits and FP8. wgmma reads these only with K contiguous.

The two warp groups halve each tile between them: by rows if it has 128, and otherwise by columns.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.output import Output
from hilt.kernels.partials import merged
from hilt.kernels.pipeline import Input, Tiles, produce
from hilt.kernels.products import Multiplier
from hilt.kernels.ring import Stages
from hilt.kernels.scaled_output import ScaledOutput
from hilt.kernels.scaling import is_scaled


@gluon.jit
def allocate_output(
    d: gl.tuple, d_map: gl.tensor | None, epilogue: gl.tuple, TILE: gl.constexpr, KIND: gl.constexpr
) -> gl.base_value:
    WIDTH: gl.constexpr = TILE[1] if TILE[0] > ptx.STRIP_ROWS else TILE[1] // 2
    STRIP: gl.constexpr = 64 if WIDTH % 64 == 0 else 32
    x = Output.allocate(d, d_map, epilogue, STRIP, WIDTH // STRIP, False, False, True)
    if is_scaled(epilogue.type):
        INTEGERS: gl.constexpr = ptx.is_integer(KIND)
        x = ScaledOutput(d, d_map, epilogue, x.staging, x.bias, STRIP, x.COLUMNS, False, False, False, True, INTEGERS)
    return x


@gluon.jit
def join(stages: Stages, a: Input, b: Input, output: Output, KIND: gl.constexpr) -> Multiplier:
    return Multiplier(stages.join(), a, b, KIND, ptx.STRIP_ROWS, output.COLUMNS * output.WIDTH, output.WIDTH, False)


@gluon.jit
def consume(
    stages: Stages, tiles: Tiles, a: Input, b: Input, scales: gl.tuple | None, output: Output, KIND: gl.constexpr
) -> None:
    multiplier = join(stages, a, b, output, KIND)
    unit, end = tiles.units()
    position, written = 0, 0
    while unit < end:
        index, _, start, depth = tiles.work(unit)
        batch, row, column = tiles.origin(index)
        origin = (batch, row + multiplier.corner()[0], column + multiplier.corner()[1])
        fetched = output.fetch_now(origin)
        at = origin + (start + batch * a.shift, tiles.m, tiles.n)
        strips, position = multiplier.summed(position, gl.cdiv(depth, a.LINE), scales, at)
        unit = ptx.hidden(unit)  # so that what follows from it holds no registers during the main loop
        strips, is_whole = merged(strips, tiles, unit, ptx.is_integer(KIND))
        if is_whole:
            written = output.write_now(strips, origin, written, fetched)
        unit = tiles.after(unit)
    output.close()


@gluon.jit
def narrow(
    a_map: gl.tensor,
    b_map: gl.tensor,
    d_map: gl.tensor,
    a_batches: gl.int32,
    b_batches: gl.int32,
    m: gl.int32,
    n: gl.int32,
    k: gl.int32,
    shift: gl.int32,
    d: gl.tuple,
    epilogue: gl.tuple,
    cut: gl.tuple,
    a_scales: gl.tuple | None,
    b_scales: gl.tuple | None,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    TYPE_A: gl.constexpr,
    TYPE_B: gl.constexpr,
    STAGES: gl.constexpr,
) -> None:
    KIND: gl.constexpr = ptx.kind_of(TYPE_A, TYPE_B)
    a = Input(a_map, a_batches, shift, True, 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, shift, True, TILE_M, TILE_N, TILE_K, 1)
    tiles = Tiles(m, n, k, cut, None, TILE_M, TILE_N)
    stages = Stages.allocate(gl.uint8, STAGES, TILE_M + TILE_N, 2)
    output = allocate_output(d, d_map, epilogue, (TILE_M, TILE_N), KIND)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    ptx.prefetch_map(d_map)
    gl.warp_specialize(
        [
            (consume, (stages, tiles, a, b, None if a_scales is None else (a_scales, b_scales), output, KIND)),
            (produce, (stages, tiles, a, b, None, gl.constexpr(2))),
        ],
        [4],
        [40],
    )
