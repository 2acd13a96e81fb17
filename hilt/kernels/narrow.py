"""The Hopper kernel for 8-bit integers, bits and FP8. wgmma reads these only with K contiguous.

The two warp groups halve each tile between them: by rows if it has 128, and otherwise by columns.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, wgmma
from hilt.kernels.elements import ABSENT
from hilt.kernels.partials import merged
from hilt.kernels.pipeline import Input, Tiles, produce
from hilt.kernels.products import join
from hilt.kernels.ring import Stages
from hilt.kernels.scaled_output import ScaledOutput, allocate_output


@gluon.jit
def consume(
    stages: Stages,
    tiles: Tiles,
    a: Input,
    b: Input,
    scales: gl.tuple | None,
    output: ScaledOutput,
    KIND: gl.constexpr,
) -> None:
    multiplier = join(stages, a, b, output, KIND, True)
    unit, end = tiles.units()
    position, written, turn = 0, 0, 0
    while unit < end:
        index, _, start, depth = tiles.work(unit)
        batch, row, column = 0, 0, 0
        if scales is not None and len(scales) > 0:
            if scales[0].type_code & scales[1].type_code != ABSENT:
                batch, row, column = multiplier.own_part(tiles.origin(index))
        at = (batch, row, column, start + batch * a.shift, tiles.m, tiles.n)
        strips, position = multiplier.summed(position, gl.cdiv(depth, a.LINE), scales, at)
        unit = ptx.hidden(unit)  # so that what follows from it holds no registers during the main loop
        strips, is_whole = merged(strips, tiles, unit, wgmma.is_integer(KIND))
        origin = multiplier.own_part(output.terms.wait(turn))
        if is_whole:
            written = output.write_now(strips, origin, written)
        output.terms.release()
        unit, turn = tiles.after(unit), turn + 1
    output.close()


@gluon.jit
def produce_both(stages: Stages, tiles: Tiles, a: Input, b: Input, output: ScaledOutput) -> None:
    """Two warps load the inputs, and two the terms."""
    produce(stages, tiles, a, b, None, 2)
    if ptx.warp() % 4 >= 2:
        (unit, end), turn = tiles.units(), 0
        while unit < end:
            output.terms.fill(turn, tiles.origin(tiles.work(unit)[0]), output.d, output.epilogue)
            unit, turn = tiles.after(unit), turn + 1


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
    PROMOTES: gl.constexpr = False,
) -> None:
    KIND: gl.constexpr = wgmma.kind_of(TYPE_A, TYPE_B)
    a = Input(a_map, a_batches, shift, True, 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, shift, True, TILE_M, TILE_N, TILE_K, 1)
    tiles = Tiles(m, n, k, cut, None, TILE_M, TILE_N)
    stages = Stages.allocate(gl.uint8, STAGES, TILE_M + TILE_N, 2)
    output = allocate_output(d, d_map, epilogue, (TILE_M, TILE_N), KIND)
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    ptx.prefetch_map(d_map)
    UNSCALED: gl.constexpr = () if PROMOTES else None
    gl.warp_specialize(
        [
            (consume, (stages, tiles, a, b, UNSCALED if a_scales is None else (a_scales, b_scales), output, KIND)),
            (produce_both, (stages, tiles, a, b, output)),
        ],
        [4],
        [40],
    )
