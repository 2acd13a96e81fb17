"""The kernel for a large matrix against a thin one. The large one takes wgmma's 64 rows, and the thin its width.

Blocks along z split K, as `cluster` describes. A block takes under half of a multiprocessor, so the next kernel can
start beside it. `thirds` has the main loop for f32.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx, thirds, wgmma
from hilt.kernels.cluster import Sums, leave, own_steps
from hilt.kernels.direct import Direct, is_direct, whole_factors
from hilt.kernels.pipeline import Input, moved_inside
from hilt.kernels.products import Multiplier
from hilt.kernels.ring import Ring, Stages
from hilt.kernels.scaling import is_scaled, prefetch_factor
from hilt.kernels.views import corner_of_block

LOADERS = gl.constexpr(4)
SHORT_STEPS = gl.constexpr(16)  # or twice that where B is one narrow tile
PREFETCHED_STEPS = gl.constexpr(8)


@gluon.jit
def put_both(sums: Sums, totals: gl.tensor, rows: gl.tensor) -> None:
    """Adds the f64 totals of the two warp groups, which are both over the whole tile."""
    places = sums.places(rows, gl.arange(0, sums.TILE_N, gl.SliceLayout(0, totals.type.layout)))
    ptx.meet_block()  # the other group may still be reading the stages
    if ptx.warp() >= 4:
        ptx.store_shared(places, totals.to(gl.float32))
    ptx.meet_block()
    if ptx.hidden(ptx.thread()) < 128:  # or ptxas gives each group its own copy of the barrier, which synccheck rejects
        ptx.store_shared(places, (totals + ptx.load_shared(places, gl.float32)).to(gl.float32))


@gluon.jit
def produce(ring: Ring, a: Input, b: Input, corner: gl.tuple, steps: gl.tuple, absent: gl.tensor) -> None:
    """The warps take the steps in turn, since one is slower than the tensor cores."""
    (batch, top, left), position, zero = corner, ptx.warp() % LOADERS, gl.to_tensor(0)
    for step in range(steps[0] + position, steps[1], LOADERS):
        ring.wait_empty(position)
        ring.start_filling(position, absent)
        a.fetch(ring, position, (batch, top, step * a.LINE), zero, zero)
        b.fetch(ring, position, (batch, left, step * a.LINE), zero, zero)
        position = ring.skip(position, LOADERS)
    ptx.admit_later_work()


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
    TYPE_A: gl.constexpr,
    TYPE_B: gl.constexpr,
    STAGES: gl.constexpr,
    a_scales: gl.tuple | None,
    b_scales: gl.tuple | None,
    PROMOTES: gl.constexpr = False,
) -> None:
    TILE_M: gl.constexpr = wgmma.STRIP_ROWS
    KIND: gl.constexpr = wgmma.kind_of(TYPE_A, TYPE_B)
    a = Input(a_map, a_batches, shift, LAYOUT_A == "row", 0, TILE_M, TILE_K, 1)
    b = Input(b_map, b_batches, shift, LAYOUT_B == "column", TILE_M, TILE_N, TILE_K, 1)
    dtype: gl.constexpr = d.pointer.dtype.element_ty
    stages = Stages.allocate(dtype, STAGES, TILE_M + (TILE_N if b.K_MAJOR else max(TILE_N, TILE_K)), 1)
    gl.static_assert(LOADERS <= STAGES, "a loader could take the phase of an earlier lap for its own")
    if dtype == gl.float32:
        planes = thirds.allocate_planes(TILE_N)
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    batch, top, left = batch.to(gl.int32), top.to(gl.int32), left.to(gl.int32)
    top, left = moved_inside(top, left, edge)
    m, n = d.rows.to(gl.int32), d.columns.to(gl.int32)
    first, stop = own_steps(gl.cdiv(k, TILE_K))
    ptx.prefetch_map(a_map)
    ptx.prefetch_map(b_map)
    sums = Sums(ptx.address(stages.groups.index(0)), d, TILE_M, TILE_N)
    goes_direct = is_direct(epilogue, d.type_code, wgmma.is_integer(KIND))
    if dtype != gl.float32:  # whose main loop has no registers to spare
        direct = Direct.start(sums, (batch, top, left))
    ptx.meet_block()
    # A short block lets the next kernel start only after its last load, so that that one's prefetch fills the gap.
    is_short = (dtype != gl.float32) & (stop - first <= gl.where(n <= min(TILE_N, 32), 2 * SHORT_STEPS, SHORT_STEPS))
    if is_short & (left == 0) & (ptx.warp() >= 6):
        for step in range(first + ptx.warp() - 6, gl.minimum(stop, first + PREFETCHED_STEPS), 2):
            a.fetch(None, None, (batch, top, step * TILE_K), gl.to_tensor(0), gl.to_tensor(0))
    ring = stages.join(ADMITS=False)
    if not is_short:
        ptx.admit_later_work()

    factors = whole_factors(epilogue, batch)
    if dtype == gl.float32:
        put_both(sums, *thirds.summed(ring, planes, a, b, (batch, top, left), first, stop))
        direct = Direct.start(sums, (batch, top, left))
    elif ptx.warp() >= 4:
        produce(ring, a, b, (batch, top, left), (first, stop), 0 if edge is None else edge.absent)
        if is_scaled(epilogue.type) and goes_direct == 0:
            prefetch_factor(epilogue, batch, gl.minimum(top + (ptx.thread() & 63), m - 1), False)
            prefetch_factor(epilogue, batch, gl.minimum(left + (ptx.thread() & 63), n - 1), True)
    else:
        UNSCALED: gl.constexpr = () if PROMOTES else None
        multiplier = Multiplier(ring, a, b, KIND, TILE_M, TILE_N, TILE_N, True, False)
        at = (batch, top, left, first * TILE_K + batch * shift, m, n)
        strips, _ = multiplier.summed(
            gl.to_tensor(0), stop - first, UNSCALED if a_scales is None else (a_scales, b_scales), at
        )
        ptx.meet_group()
        sums.put(strips[0])
    ptx.meet_cluster()
    TOTAL: gl.constexpr = gl.float64 if dtype == gl.float32 else gl.int32 if wgmma.is_integer(KIND) else gl.float32
    if goes_direct != 0:
        direct.write(epilogue, factors, d.type_code, TOTAL)
    else:
        sums.write(epilogue, (batch, top, left), TOTAL)
    leave()
