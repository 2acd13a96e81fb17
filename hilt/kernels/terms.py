"""A table in shared memory of where a tile lies, and of its factors and bias.

Two idle warps of the producer fill it during the tile's main loop, so the consumers wait for no division and no load.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from hilt.kernels import ptx
from hilt.kernels.elements import ABSENT, S32, decoded, load_bits, size_of
from hilt.kernels.output import prefetch_c
from hilt.kernels.scaling import factor_bits, factor_from

FILLERS = gl.constexpr(64)  # threads
ROWS = gl.constexpr(128)
COLUMNS = gl.constexpr(256)


@gluon.jit
def _own_places(COUNT: gl.constexpr) -> gl.tensor:
    """A filler's share of so many."""
    return FILLERS * gl.arange(0, COUNT // FILLERS, ptx.own_values(COUNT // FILLERS)) + (ptx.thread() & (FILLERS - 1))


@gluon.jit
def _store(start: gl.tensor, places: gl.tensor, values: gl.tensor) -> None:
    ptx.scatter(start + 4 * places, values, places >= 0)


@gluon.aggregate
class Terms:
    """Methods take a `turn`, which counts the block's tiles."""

    columns: gl.shared_memory_descriptor  # their factors, then their bias, which beside an s32 D is only bits
    rows: gl.shared_memory_descriptor
    corner: gl.shared_memory_descriptor
    barriers: gl.shared_memory_descriptor  # full, then free

    @staticmethod
    @gluon.jit
    def allocate(columns: gl.shared_memory_descriptor) -> "Terms":
        PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
        rows, corner = (
            gl.allocate_shared_memory(gl.float32, [ROWS], PLAIN),
            gl.allocate_shared_memory(gl.int32, [4], PLAIN),
        )
        barriers = mbarrier.allocate_mbarrier(2)
        ptx.initialise(barriers.index(0), FILLERS // 32)
        ptx.initialise(barriers.index(1), 8)
        return Terms(columns, rows, corner, barriers)

    @gluon.jit
    def fill(self, turn: gl.tensor, origin: gl.tuple, d: gl.tuple, epilogue: gl.tuple) -> None:
        """By the producer's last two warps."""
        (batch, top, left), m, n = origin, d.rows.to(gl.int32), d.columns.to(gl.int32)
        rows, columns = _own_places(ROWS), _own_places(COLUMNS)
        of_rows = factor_bits(epilogue, batch, top + rows, m, False)
        of_columns = factor_bits(epilogue, batch, left + columns, n, True)
        has_bias = (epilogue.bias_type != ABSENT) & (epilogue.bias_row_stride == 0) & (left + columns < n)
        bias = load_bits(epilogue.bias, epilogue.bias_type, (left + columns) * epilogue.bias_column_stride, has_bias)
        ptx.wait(ptx.address(self.barriers.index(1)), turn & 1 ^ 1)
        _store(ptx.address(self.rows), rows, factor_from(of_rows, epilogue.a_factor_type))
        _store(ptx.address(self.columns.index(0)), columns, factor_from(of_columns, epilogue.b_factor_type))
        bias = gl.where(
            d.type_code == S32, bias.to(gl.float32, bitcast=True), decoded(bias, epilogue.bias_type, gl.float32)
        )
        _store(ptx.address(self.columns.index(1)), columns, bias)
        gl.inline_asm("st.shared.v4.b32 [$0], {$1, $2, $3, $3};", "r,r,r,r", (ptx.address(self.corner),) + origin)
        ptx.meet_warp()
        ptx.arrive(ptx.address(self.barriers.index(0)))
        if epilogue.c_type != ABSENT:
            for row in range(top + (ptx.thread() & (FILLERS - 1)), top + ROWS, FILLERS):
                prefetch_c(d, epilogue, size_of(epilogue.c_type), (batch, row, left), COLUMNS)

    @gluon.jit
    def wait(self, turn: gl.tensor) -> gl.tuple:
        """Until it is full. Gives the tile's batch, first row and first column."""
        ptx.wait(ptx.address(self.barriers.index(0)), turn & 1)
        text: gl.constexpr = "{.reg .b32 t; ld.shared.v4.b32 {$0, $1, $2, t}, [$3];}"
        batch, top, left = gl.inline_asm(text, "=r,=r,=r,r", [ptx.address(self.corner)], (gl.int32, gl.int32, gl.int32))
        return ptx.of_lane(batch, 0), ptx.of_lane(top, 0), ptx.of_lane(left, 0)

    @gluon.jit
    def release(self) -> None:
        ptx.meet_warp()
        ptx.arrive(ptx.address(self.barriers.index(1)))

    @gluon.jit
    def at(self, rows: gl.tensor, columns: gl.tensor) -> gl.tuple:
        """The factors and the bias at these places in the tile."""
        of_rows = ptx.load_shared(ptx.address(self.rows) + 4 * rows, gl.float32, 1)
        places = ptx.address(self.columns.index(0)) + 4 * columns
        factors = of_rows[:, None] * ptx.load_shared(places, gl.float32)[None, :]
        return factors, ptx.load_shared(places + 4 * COLUMNS, gl.float32)
