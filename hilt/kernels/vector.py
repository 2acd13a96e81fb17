"""The kernel for a matrix times a few vectors. It loads straight to registers, so it has nothing to set up.

Tensors have four axes: rows, columns, the threads along K, and the run of K that each thread takes in a step.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.scaling import write_tile
from hilt.kernels.views import corner_of_block

AHEAD = gl.constexpr(4)  # steps, by which A is fetched into L2. Registers have room for only one


@gluon.constexpr_function
def _layout(rows: int, columns: int, depth: int, bits: int, order: str, warps: int) -> gl.BlockedLayout:
    """A thread loads 16 bytes at a time along A's contiguous axis."""
    own = 4 if order == "row" else 128 // bits
    down = rows // own
    sizes = [own, columns, 1, depth * down // (32 * warps)]
    if order == "row":
        return gl.BlockedLayout(sizes, [1, 1, 32, 1], [down, 1, warps // down, 1], [3, 2, 0, 1])
    return gl.BlockedLayout(sizes, [down, 1, 32 // down, 1], [1, 1, warps, 1], [0, 3, 2, 1])


@gluon.constexpr_function
def _alone(axis: int, layout: gl.BlockedLayout) -> gl.SliceLayout:
    for other in (3, 2, 1, 0):
        layout = layout if other == axis else gl.SliceLayout(other, layout)
    return layout


@gluon.jit
def along(AXIS: gl.constexpr, COUNT: gl.constexpr, LAYOUT: gl.constexpr) -> gl.tensor:
    places = gl.arange(0, COUNT, _alone(AXIS, LAYOUT))
    for other in gl.static_range(4):
        if other != AXIS:
            places = gl.expand_dims(places, other)
    return places


@gluon.jit
def prefetch(pointers: gl.tensor, wanted: gl.tensor, COUNT: gl.constexpr) -> None:
    """Into L2, for the first of each `COUNT` elements."""
    text: gl.constexpr = f"{{.reg .pred p; setp.ne.u32 p, ${2 * COUNT}, 0; @p prefetch.global.L2 [${COUNT}];}}"
    operands: gl.constexpr = "=r," * COUNT + "l," * COUNT + "r," * (COUNT - 1) + "r"
    gl.inline_asm_elementwise(text, operands, [pointers.to(gl.int64), wanted.to(gl.int32)], gl.int32, False, COUNT)


@gluon.jit
def vector(
    a: gl.tuple,
    b: gl.tuple,
    d: gl.tuple,
    k: gl.int32,
    shift: gl.int32,
    epilogue: gl.tuple,
    TILE_M: gl.constexpr,
    TILE_N: gl.constexpr,
    TILE_K: gl.constexpr,
    LAYOUT_A: gl.constexpr,
) -> None:
    BITS: gl.constexpr = a.pointer.dtype.element_ty.primitive_bitwidth
    LAYOUT: gl.constexpr = _layout(TILE_M, TILE_N, TILE_K, BITS, LAYOUT_A, gl.num_warps())
    RUN: gl.constexpr = LAYOUT.size_per_thread[3]
    batch, top, left = corner_of_block(d, gl.program_id(0), TILE_M, TILE_N)
    rows, columns = top + along(0, TILE_M, LAYOUT), left + along(1, TILE_N, LAYOUT)
    depths, first = RUN * along(2, TILE_K // RUN, LAYOUT) + along(3, RUN, LAYOUT), batch * shift
    in_a = a.pointer + (batch * a.batch_stride + rows * a.row_stride + (first + depths) * a.column_stride)
    in_b = b.pointer + (batch * b.batch_stride + columns * b.column_stride + first + depths)
    k = gl.minimum(k, (a.columns - first).to(gl.int32))
    prefetch(in_a, (rows < d.rows) & (depths < k), 128 // BITS)  # while the kernel before this one ends
    ptx.follow_earlier_work()

    wide: gl.constexpr = epilogue.alpha.dtype
    sums = gl.zeros([TILE_M, TILE_N, TILE_K // RUN], wide, gl.SliceLayout(3, LAYOUT))
    x, y = gl.load(in_a, (rows < d.rows) & (depths < k), 0.0), gl.load(in_b, (columns < d.columns) & (depths < k), 0.0)
    for early in gl.static_range(2 * TILE_K, AHEAD * TILE_K, TILE_K):
        prefetch(in_a + early * a.column_stride, (rows < d.rows) & (depths < k - early), 128 // BITS)
    for done in range(TILE_K, k + TILE_K, TILE_K):
        inside, later = depths < k - done, done + (AHEAD - 1) * TILE_K
        next_x = gl.load(in_a + gl.cast(done, gl.int64) * a.column_stride, (rows < d.rows) & inside, 0.0)
        next_y = gl.load(in_b + done, (columns < d.columns) & inside, 0.0)
        prefetch(in_a + gl.cast(later, gl.int64) * a.column_stride, (rows < d.rows) & (depths < k - later), 128 // BITS)
        sums += gl.sum(x.to(wide) * y.to(wide), 3)
        x, y = next_x, next_y

    RESULT: gl.constexpr = gl.BlockedLayout([1, 2], [64 // TILE_N, TILE_N // 2], [gl.num_warps(), 1], [1, 0])
    total = gl.convert_layout(gl.sum(sums, 2), RESULT)
    rows = top + gl.arange(0, TILE_M, gl.SliceLayout(1, RESULT))
    columns = left + gl.arange(0, TILE_N, gl.SliceLayout(0, RESULT))
    write_tile(total, epilogue, d, batch, rows, columns)
