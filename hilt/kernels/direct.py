"""The short way from `cluster`'s sums to D, for the usual epilogue, which only scales.

Nothing hides the end of a block, and there the whole epilogue's tests and addresses take over half a microsecond. This
works them out beforehand.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from hilt.kernels import ptx
from hilt.kernels.cluster import Sums, over_blocks
from hilt.kernels.elements import ABSENT, F32, S32, rounded_to_half, size_of
from hilt.kernels.epilogue import affine, only_scales
from hilt.kernels.scaling import f32_factors, is_scaled

THREADS = gl.constexpr(256)


@gluon.jit
def is_direct(epilogue: gl.tuple, code: gl.tensor, INTEGERS: gl.constexpr) -> gl.tensor:
    """As 0 or 1, for a D of the type with this code. It reads no memory, so it need not `follow_earlier_work`."""
    found = only_scales(epilogue, (epilogue.alpha, epilogue.alpha_imag), (epilogue.beta, epilogue.beta_imag))
    found &= epilogue.device_alpha_type & epilogue.device_beta_type == ABSENT
    if is_scaled(epilogue.type):
        found &= (epilogue.d_factor_type == ABSENT) & (epilogue.gain == 1) & (epilogue.a_count.to(gl.int64) == 0)
        found &= epilogue.a_factor_line_stride | epilogue.b_factor_line_stride == 0
        is_bare = (epilogue.a_factor_type & epilogue.b_factor_type == ABSENT) & (epilogue.alpha == 1)
        is_half = (size_of(code) == 2) & (epilogue.a_factor_type <= F32) & (epilogue.b_factor_type <= F32)
        found &= is_half | (is_bare & (code == (S32 if INTEGERS else F32)))
    return ptx.hidden(found.to(gl.int32))


@gluon.jit
def whole_factors(epilogue: gl.tuple, batch: gl.tensor) -> gl.tuple:
    """Of all of A and of all of B, if the epilogue is a scaled one."""
    factors: gl.tuple = ()
    if is_scaled(epilogue.type):
        factors = (f32_factors(epilogue, batch, 0, 1, False), f32_factors(epilogue, batch, 0, 1, True))
    return factors


@gluon.aggregate
class Direct:
    """In a turn, each thread writes a pair of columns, with neighbouring threads along D's contiguous axis.

    The blocks of a cluster take `TURNS` at a time.
    """

    first: gl.tuple  # for its first pair: the place in the sums, the address in D, and the rows and columns left
    step: gl.tuple  # what a turn adds to each of those
    beside: gl.tensor  # the bytes from a pair's first element to its second
    turns: gl.tensor  # from this block's first to the end of the tile
    TURNS: gl.constexpr

    @staticmethod
    @gluon.jit
    def start(sums: Sums, corner: gl.tuple) -> "Direct":
        M: gl.constexpr = sums.TILE_M
        PAIRS: gl.constexpr = sums.TILE_N // 2
        TURNS: gl.constexpr = min(M * PAIRS // THREADS // 2, 4)
        (batch, top, left), d, by_columns = corner, sums.d, sums.by_columns()
        height, width = d.rows.to(gl.int32) - top, d.columns.to(gl.int32) - left
        across = gl.cdiv(gl.minimum(width, 2 * PAIRS), 2 * THREADS // M)
        turns = gl.where(by_columns, across, gl.cdiv(gl.minimum(height, M), THREADS // PAIRS))
        index = ptx.thread() + THREADS * TURNS * gl.program_id(2)
        row, rows = gl.where(by_columns, index & (M - 1), index // PAIRS), gl.where(by_columns, 0, THREADS // PAIRS)
        column = 2 * gl.where(by_columns, index // M, index & (PAIRS - 1))
        columns, size = gl.where(by_columns, 2 * THREADS // M, 0), size_of(d.type_code)
        offset = batch * d.batch_stride + (top + row) * d.row_stride + (left + column) * d.column_stride
        address = d.pointer.to(gl.int64) + size * offset
        first = (sums.memory + sums.offset(row, column), address, height - row, width - column)
        step = (sums.offset(rows, columns), size * (rows * d.row_stride + columns * d.column_stride), -rows, -columns)
        # Hidden, or the compiler would put all this off until it is needed.
        return Direct(
            [ptx.hidden(x) for x in first],
            [ptx.hidden(x) for x in step],
            ptx.hidden(size * d.column_stride),
            ptx.hidden(turns - TURNS * gl.program_id(2)),
            TURNS,
        )

    @gluon.jit
    def write(self, epilogue: gl.tuple, factors: gl.tuple, code: gl.tensor, dtype: gl.constexpr) -> None:
        """In place of `Sums.write`."""
        index = gl.arange(0, 2 * self.TURNS, ptx.own_values(2 * self.TURNS, THREADS // 32))
        for done in range(0, self.turns, self.TURNS * gl.num_programs(2)):
            turn, second = done + (index >> 1), index & 1
            inside = (self.first[2] + turn * self.step[2] > 0) & (self.first[3] + turn * self.step[3] > second)
            addresses = self.first[1] + turn * self.step[1] + second * self.beside
            total = over_blocks(self.first[0] + turn * self.step[0], gl.float32, dtype, 7)
            x = total.to(gl.float32)
            if is_scaled(epilogue.type):
                x *= factors[0] * factors[1]
            x = affine(x, (epilogue.alpha.to(gl.float32),), 0.0)
            if size_of(code) == 2:
                ptx.scatter(addresses, rounded_to_half(x, code), inside)
            else:
                ptx.scatter(addresses, total.to(gl.float32, bitcast=True) if is_scaled(epilogue.type) else x, inside)
